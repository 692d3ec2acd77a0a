"""NumPy's operations on whole arrays, as loops.

Within a statement an operation gives a `Lazy`: a shape and a formula for an element. Loops are emitted where
that is stored, reduced or given a name. The middle end removes the local arrays that prove needless.
"""
