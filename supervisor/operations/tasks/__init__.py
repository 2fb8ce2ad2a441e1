"""The `task` commands, and the library's access to tasks."""
