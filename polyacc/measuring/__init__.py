"""Careful measurement of one function, shared by `polyacc bench` and the benchmarks."""
