"""The engine that the `docker` command would use."""

from readyup.providers.local.endpoint import Endpoint, find_endpoint
from readyup.providers.local.network_access import connect

__all__ = ["Endpoint", "connect", "find_endpoint"]
