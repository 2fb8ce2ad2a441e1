"""The `logs` command. `show.py` is the entry point."""
