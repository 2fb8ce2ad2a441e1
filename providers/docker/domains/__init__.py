"""The shared proxy that serves every project's domains on a Docker engine."""
