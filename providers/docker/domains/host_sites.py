"""Changes one project's sites on one host, while other projects may be changing theirs."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

from readyup.providers.docker.api.client import ConflictError
from readyup.providers.docker.containers import DockerContainers
from readyup.providers.docker.domains.new_proxies import connect
from readyup.providers.docker.domains.shared_proxy import (
    LOCK_SECONDS,
    BusyError,
    SharedProxy,
    Stored,
)
from readyup.supervisor.errors import DomainError, GoneError, RefusedError
from readyup.supervisor.model.domains import (
    HTTP_PORT,
    HTTPS_PORT,
    SHARED_LABEL,
    SHARED_PROXY,
    Site,
)
from readyup.supervisor.model.replica import PROJECT_LABEL, SERVICE_LABEL, Replica
from readyup.supervisor.model.spec import Service
from readyup.supervisor.planner.proxies import domains as planner
from readyup.supervisor.util.log import get_logger, ignoring
from readyup.supervisor.util.retry import retry
from readyup.supervisor.util.text import one_line

log = get_logger(__name__)

# Takes all projects' sites and the engine's time, and returns the sites that the host should have.
Edit = Callable[[Sequence[Site], float], list[Site]]
_RACES = BusyError, GoneError, ConflictError


class HostSites:
    """A project's part of one host's shared proxy.

    `proxies` are the project's proxies there that have domains, by the service behind each.
    """

    def __init__(
        self, project: str, host: str, engine: DockerContainers, proxies: Mapping[str, Service]
    ) -> None:
        self.host, self.shared = host, SharedProxy(engine)
        self._project, self._engine, self._proxies = project, engine, proxies

    def read(self) -> Stored:
        # Another project may be removing the container.
        return retry(
            lambda: self.shared.read(self.shared.inspect()), on=RefusedError, timeout=5.0, pause=0.1
        )

    def open(self, before_change: Callable[[], None]) -> Stored:
        """Read the volume, which takes a container, so create that if it is missing."""

        def attempt() -> Stored:
            if (container := self.shared.inspect()) is None:
                before_change()
                container = self.shared.create(self._image())
            return self.shared.read(container)

        return retry(attempt, on=_RACES, timeout=LOCK_SECONDS, pause=0.1)

    def obstacles(self, names: Collection[str]) -> Iterator[str]:
        """Describe what keeps the project from serving these domains here. Change nothing."""
        sites = self._without_abandoned(self.read().sites)
        for site in planner.held_by_others(sites, self._project, names):
            yield planner.describe_held(site, self.host)
        if (container := self.shared.inspect()) and container.alive:
            return
        holders = {port: self._describe_holder(port) for port in (HTTP_PORT, HTTPS_PORT)}
        # Another project may have started the shared proxy meanwhile.
        if any(holders.values()) and not ((again := self.shared.inspect()) and again.alive):
            for port, holder in (it for it in holders.items() if it[1]):
                yield f"`domains` needs port {port}{planner.on_host(self.host)}, {holder}"

    def _describe_holder(self, port: int) -> str:
        """Say what uses the port, and how to free it. Return an empty string if nothing does."""
        for it in self._engine.api.get("/containers/json"):
            ports = (p.get("PublicPort") for p in it["Ports"] or () if p["Type"] == "tcp")
            if port not in ports:
                continue
            labels, name = it["Labels"] or {}, one_line(it["Names"][0][1:])
            if labels.get(PROJECT_LABEL) == self._project:
                return (
                    f"which this project's container {name} publishes. Deploy once with neither "
                    "that port nor `domains`, and then add `domains`."
                )
            if SHARED_LABEL in labels:
                return ""
            return f"which is in use by the container {name}. Free the port first."
        with ignoring(OSError):
            if address := self._engine.access.direct("127.0.0.1", port):
                address.connect(1.0).close()
                return "which is in use by another program. Free the port first."
        return ""

    def _without_abandoned(self, sites: Sequence[Site]) -> list[Site]:
        others = {it.project for it in sites} - {self._project}
        present = {self._project, *(self._engine.list_projects() if others else ())}
        return planner.without_abandoned(sites, present, self._engine.api.now())

    def change(
        self,
        names: Collection[str],
        edit: Edit,
        files: Mapping[str, bytes],
        before_change: Callable[[], None],
    ) -> None:
        """Put the edited sites into effect. `names` are the domains that the project must hold."""

        def edited(stored: Stored) -> list[Site]:
            sites = self._without_abandoned(stored.sites)
            for site in planner.held_by_others(sites, self._project, names):
                raise DomainError(
                    site.domain, "it is already in use", planner.describe_held(site, self.host)
                )
            # HAProxy would refuse the whole configuration for one file that is missing.
            present = {*stored.files, *files}
            return planner.without_lost_certificates(edit(sites, self._engine.api.now()), present)

        def attempt() -> None:
            container = self.shared.inspect()
            if container and container.state == "running" and container.has_domains:
                stored = self.shared.read(container)
                config = stored.config_for(edited(stored))
                if config and files.keys() <= stored.files.keys():
                    self.shared.load(container, config)
                    return
            before_change()
            container = self._started(container or self.shared.create(self._image()))
            with self.shared.locked(container) as renew_lock:
                stored = self.shared.read(container)
                sites = edited(stored)
                self.shared.join_network(container)
                renew_lock()
                self.shared.write(container, stored, sites, files)

        retry(attempt, on=_RACES, timeout=LOCK_SECONDS + 15, pause=0.05, max_pause=0.5)

    def _started(self, container: Replica) -> Replica:
        if container.state != "running":
            self.shared.start(container)
        return container

    def _image(self) -> str:
        """Return the image of the project's own proxies, or else that of any other project's."""
        images = (it.image for it in self._proxies.values())
        for reference in (it for image in images for it in (image.name, image.id) if it):
            if self._engine.image(reference):
                return reference
        for member in self.shared.members():
            return str(self._engine.api.get(f"/containers/{member}/json")["Image"])
        raise RefusedError(f"the proxy's image is missing{planner.on_host(self.host)}")

    def connect_proxies(self, before_change: Callable[[], None]) -> None:
        members = self.shared.members()
        for service, proxy in self._proxies.items():
            labels = {PROJECT_LABEL: self._project, SERVICE_LABEL: proxy.name}
            for container in set(self._engine.find(labels, running=True)) - members.keys():
                before_change()
                connect(self._engine.api, container, self._project, service)

    def release(self, before_change: Callable[[], None]) -> None:
        """Give up all of the project's domains here. The last project removes the shared proxy."""

        def attempt() -> None:
            container = self.shared.inspect()
            if container is None and not self.shared.has_network():
                return
            before_change()
            if container is None and not self.shared.members():
                # No image is known. The sites that are left over count as abandoned later.
                self._engine.api.call("DELETE", f"/networks/{SHARED_PROXY}")
                return
            self._release(container or self.shared.create(self._image()))
            # This comes last, because it tells a later command that the project has sites here.
            for member, labels in self.shared.members().items():
                if labels.get(PROJECT_LABEL) == self._project:
                    self.shared.disconnect(member)

        retry(attempt, on=_RACES, timeout=LOCK_SECONDS + 15, pause=0.05, max_pause=0.5)

    def _release(self, container: Replica) -> None:
        try:
            self._started(container)
        except _RACES:
            raise
        except RefusedError as error:
            # Something else has its ports. That must not keep a project from being taken down.
            log.debug("the shared proxy does not start: %s", error)
            stored = self.shared.read(container)
            self.shared.write_while_stopped(container, stored, others := self._others(stored))
            if not others:
                self.shared.remove(container)
            return
        with self.shared.locked(container) as renew_lock:
            stored = self.shared.read(container)
            if others := self._others(stored):
                self.shared.join_network(container)
            if others != list(stored.sites):
                self.shared.write(container, stored, others, {})
            if not others:
                renew_lock()
                self.shared.remove(container)

    def _others(self, stored: Stored) -> list[Site]:
        sites = (it for it in self._without_abandoned(stored.sites) if it.project != self._project)
        return planner.without_lost_certificates(sites, stored.files)
