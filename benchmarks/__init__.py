"""Benchmarks: each module runs with `python -m`, from the checkout."""
