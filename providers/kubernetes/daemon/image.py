"""Builds the daemon's image for the cluster's CPU, and pushes it."""

from __future__ import annotations

from collections import Counter
from contextlib import closing
from dataclasses import replace

from readyup.providers.docker.images.daemon_image import daemon_service, daemon_version
from readyup.providers.kubernetes.client.api import Api
from readyup.providers.kubernetes.client.credentials import DeniedError
from readyup.providers.kubernetes.images import RegistryImages, local_engine, repository
from readyup.providers.kubernetes.objects import daemon, names
from readyup.providers.kubernetes.objects.settings import ClusterSettings
from readyup.supervisor.backend.context import Context
from readyup.supervisor.backend.images import ImagePolicy
from readyup.supervisor.model.daemon import DAEMON_SERVICE
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.settings import ProjectSettings
from readyup.supervisor.model.spec import Service
from readyup.supervisor.util.log import ignoring

_NODES_COMPARED = 50


def push_image(
    api: Api, context: Context, settings: ClusterSettings, running: daemon.DaemonImage | None
) -> daemon.DaemonImage:
    """Return this readyup's image in the registry. The `running` one is used if it is that."""
    cpu = _architecture(api, settings, running)
    spec = Revision(context.project, settings=ProjectSettings({"cluster": settings.to_json()}))
    # Another machine's build of the same code has another digest, which would replace the pod.
    if (
        running
        and (running.version, running.architecture) == (daemon_version(), cpu)
        and running.name.startswith(f"{repository(spec, Service(DAEMON_SERVICE))}@")
    ):
        return running
    emit, cancel = context.emit_masked, context.cancel
    service = daemon_service(f"linux/{cpu}", emit, cancel)
    spec = replace(spec, services={service.name: service})
    pushed = RegistryImages().resolve_images(spec, [service], ImagePolicy(), emit, cancel)
    return daemon.DaemonImage(
        pushed[service.name].name, cpu, daemon_version(), daemon.rules_digest()
    )


def _architecture(api: Api, settings: ClusterSettings, running: daemon.DaemonImage | None) -> str:
    """Return the target's CPU, or else that of most nodes, of the daemon, or of this machine."""
    if chosen := settings.node_selector.get(names.ARCHITECTURE_LABEL):
        return chosen
    if cpu := names.architecture_of(settings.platform):
        return cpu
    # A namespaced Role cannot list nodes.
    with ignoring(DeniedError):
        labels = {"kubernetes.io/os": "linux", **settings.node_selector}
        selector = ",".join(f"{key}={value}" for key, value in labels.items())
        query = {"labelSelector": selector, "limit": _NODES_COMPARED}
        nodes = api.call("GET", "/api/v1/nodes", query=query)["items"] or ()
        if found := Counter(
            filter(None, (names.label_of(it, names.ARCHITECTURE_LABEL) for it in nodes))
        ):
            return found.most_common(1)[0][0]
    if running and running.architecture:
        return running.architecture
    with closing(local_engine()) as engine:
        return engine.platform.partition("/")[2]
