"""Benchmarks. Run them from the papers' study, on a quiet machine: `python -m benchmarks --help`."""
