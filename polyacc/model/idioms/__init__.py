"""Loops whose result comes from one iteration: the first hit, the best, or the last to write.

Each is rewritten as a reduction that finds the number of that iteration, and code that then runs it again.
The reduction is of integers, so any order of threads gives the source's result. The new code is modelled
and scheduled like any other, and is taken only if that makes the loop parallel.
"""
