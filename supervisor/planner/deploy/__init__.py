"""Decides what a deploy, its commit and its undo do, and what `stop` and `start` do."""
