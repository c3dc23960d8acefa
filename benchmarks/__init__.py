"""Each stage timed beside a baseline. Run `python -m benchmarks --help`."""
