"""Deploys and updates generated projects with Compose and with readyup, and compares the results.

`generator.py` turns a seed into the values of `model.py`, and `files.py` turns those into a plain
Compose project. Every container runs `program.py`, and `state.py` asks them what works.
"""
