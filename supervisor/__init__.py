"""The provider-independent core of readyup: Compose files, planning, probes and stored state."""
