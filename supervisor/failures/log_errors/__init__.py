"""Finds the errors in a program's log. `readers.py` is the entry point."""
