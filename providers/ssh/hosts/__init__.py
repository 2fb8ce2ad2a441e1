"""A project's hosts, and the files and locks on each."""
