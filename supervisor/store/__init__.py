"""The store: a Redis that holds agents' status reports and tasks."""
