"""The local provider: the engine that the `docker` command would use."""
