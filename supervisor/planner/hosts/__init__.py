"""Decides each slot's host, and how services reach each other across hosts."""
