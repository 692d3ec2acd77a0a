"""Differential fuzzing: random loop nests against CPython and gcc. See docs/fuzzing.md."""
