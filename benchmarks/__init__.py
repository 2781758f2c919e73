"""Timings and comparisons with baselines. Run `python -m benchmarks.speed` from the checkout."""
