"""Connects a service's proxy to the network of the host's shared proxy."""

from __future__ import annotations

from readyup.providers.docker.addresses import change_connection
from readyup.providers.docker.api.client import Api
from readyup.supervisor.errors import GoneError
from readyup.supervisor.model.domains import SHARED_PROXY, entry_name, proxies_with_domains
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.system import is_system
from readyup.supervisor.util.log import ignoring


def connect(api: Api, container: str, project: str, service: str) -> None:
    # An old engine connects a container that is not running to a network that does not exist, and
    # then cannot start it. If the network is missing, whoever creates it connects the proxies.
    with ignoring(GoneError):
        api.get(f"/networks/{SHARED_PROXY}")
        endpoint = {"Aliases": [entry_name(project, service)]}
        change_connection(api, "connect", container, SHARED_PROXY, EndpointConfig=endpoint)


def connect_new_proxy(api: Api, spec: Revision, replica: Replica) -> None:
    """Connect a proxy before its first start, so that its domains work as soon as it does."""
    if is_system(replica.service) and not replica.has_domains:
        for service, proxy in proxies_with_domains(spec).get(replica.host, {}).items():
            if proxy.name == replica.service:
                connect(api, replica.id, spec.name, service)
