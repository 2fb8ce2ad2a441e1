"""The proxy: HAProxy's configuration, and the commands that load it and read its counters."""
