"""Watches a project's pods and decides whether they are ready."""
