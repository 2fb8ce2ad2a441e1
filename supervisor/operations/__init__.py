"""What each command does, on any backend."""
