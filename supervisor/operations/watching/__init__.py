"""The `watch` command. `loop.py` is the entry point, and `planner/watching/` decides."""
