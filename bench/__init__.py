"""Benchmarks that compare readyup with similar tools. `python -m bench [NAME...]` runs them."""
