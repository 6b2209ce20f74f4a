"""Timings of every verb and model, beside their peers: `python -m benchmarks --help`."""
