"""The `run` command. `run.py` is the entry point."""
