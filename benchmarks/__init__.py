"""Times polyacc beside library code: `python -m benchmarks --help`."""
