"""Time Lexwalk and its peers on the same input. Run `python -m benchmarks --help`."""
