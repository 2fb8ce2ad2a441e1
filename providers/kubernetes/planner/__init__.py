"""Decides what to do with Kubernetes objects. Like the main planner, it does no I/O.

This code is not in `supervisor/planner` because it works on manifests and pods.
"""
