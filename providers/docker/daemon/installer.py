"""Installs, upgrades and removes the daemon's container on each of a project's engines."""

from __future__ import annotations

import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from readyup.providers.docker.daemon import container as containers
from readyup.providers.docker.daemon.container import DaemonContainer
from readyup.providers.docker.daemon.site import Site
from readyup.providers.docker.domains.engines import for_each
from readyup.providers.docker.images.daemon_image import daemon_service, daemon_version
from readyup.supervisor.backend.context import Context
from readyup.supervisor.backend.daemon import InstalledDaemon
from readyup.supervisor.backend.images import ImagePolicy, Images
from readyup.supervisor.errors import Interrupted, ReadyupError, RefusedError, UnavailableError
from readyup.supervisor.events import Note
from readyup.supervisor.model.daemon import DAEMON_SERVICE, is_later_release
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.spec import Json, Slot
from readyup.supervisor.planner.proxies.domains import on_host
from readyup.supervisor.state.lock import is_installed
from readyup.supervisor.util import clock
from readyup.supervisor.util.log import get_logger, ignoring

log = get_logger(__name__)

_START_TIMEOUT = 60.0
_POLL_INTERVAL = 0.1


@dataclass(frozen=True)
class _Change:
    """A host that needs a new daemon, and the containers that it has now."""

    site: Site
    present: Sequence[DaemonContainer]
    # A daemon of a later release, whose image is used again. It may be needed to read the ledger.
    later: DaemonContainer | None


class DockerDaemonInstaller:
    """Implements `DaemonInstaller`. `sites` returns the project's hosts that answer."""

    def __init__(self, sites: Callable[[str], list[Site]], images: Images) -> None:
        self._sites, self._images = sites, images

    def inspect(self, context: Context) -> list[InstalledDaemon]:
        def on_site(site: Site) -> InstalledDaemon | None:
            try:
                found = containers.list_containers(site.engine.api, context.project)
            except UnavailableError as error:
                log.debug("cannot list the daemon on %s: %s", site.host, error)
                return InstalledDaemon(site.host, "unknown")
            if found:
                return _describe(site, found[0])
            return InstalledDaemon(site.host, "missing") if site.is_member else None

        found = {it.host: it for it in for_each(on_site, self._sites(context.project)) if it}
        for host in context.containers.unreachable_hosts():
            found.setdefault(host, InstalledDaemon(host, "unknown"))
        return [found[host] for host in sorted(found)]

    def uninstall(self, context: Context) -> list[InstalledDaemon]:
        removed = for_each(lambda it: _remove(it, context.project), self._sites(context.project))
        return list(filter(None, removed))

    def install(self, context: Context, flags: Sequence[str]) -> None:
        sites = self._sites(context.project)
        changes = list(filter(None, for_each(lambda it: _settle(it, context, flags), sites)))
        if not changes:
            return
        # This refuses an unsuitable engine before an image is built for it.
        access = {it.site.host: it.site.access() for it in changes}
        images = self._provide_images(context, [it.site for it in changes if not it.later])

        def replace_daemon(change: _Change) -> None:
            site, later = change.site, change.later
            image = later.image if later else images[site.host]
            version = later.version if later else daemon_version()
            place = site.installation(), access[site.host], site.engine.api.info
            body = containers.daemon_body(context.project, image, version, flags, *place)
            _Replacement(context, site, change.present).run(body)
            verb = "Replaced" if change.present else "Started"
            context.emit(Note(f"{verb} the daemon{on_host(site.host)}: readyup {version}."))

        for_each(replace_daemon, changes)

    def _provide_images(self, context: Context, sites: Sequence[Site]) -> Mapping[str, str]:
        """Get each host the image for its CPU, and return the images' names by host."""
        names: dict[str, str] = {}
        emit, cancel = context.emit_masked, context.cancel
        for platform in sorted({it.engine.platform for it in sites}):
            service = daemon_service(platform, emit, cancel)
            own = [it for it in sites if it.engine.platform == platform]
            names |= {it.host: service.config["image"] for it in own}
            if not (hosts := [it.host for it in own if not it.engine.image(names[it.host])]):
                continue
            service = replace(service, config=service.config | {"scale": len(hosts)})
            placement = {Slot(service.name, n).key: {"host": it} for n, it in enumerate(hosts, 1)}
            spec = Revision(context.project, {service.name: service}, placement=placement)
            built = self._images.resolve_images(spec, [service], ImagePolicy(), emit, cancel)
            service = replace(service, image=built[service.name])
            self._images.distribute_images(spec, [service], emit, cancel)
        return names


def _describe(site: Site, container: DaemonContainer) -> InstalledDaemon:
    is_current = container.version == daemon_version()
    state = container.state if container.settings else "missing"
    return InstalledDaemon(site.host, state, container.version, is_current, container.flags)


def _remove(site: Site, project: str) -> InstalledDaemon | None:
    api = site.engine.api
    if not containers.list_containers(api, project):
        return None
    site.fence()
    # The local engine also builds the image for other targets.
    found = containers.remove_daemon(api, project, with_image=site.host != "local")
    return replace(_describe(site, found[0]), state="removed") if found else None


def _settle(site: Site, context: Context, flags: Sequence[str]) -> _Change | None:
    """Return the change that a host needs, or else remove any containers that it has too many."""
    if not site.is_member:
        if _remove(site, context.project):
            context.emit(Note(f"Removed the daemon from the forgotten host {site.host}."))
        return None
    api, own = site.engine.api, daemon_version()
    present = containers.list_containers(api, context.project)
    settings = containers.settings_digest(site.installation(), flags)
    later = next((it for it in present if it.settings and is_later_release(it.version, own)), None)
    wanted = (later.version if later else own), settings
    kept = next(
        (it for it in present if it.is_running and (it.version, it.settings) == wanted), None
    )
    if kept is None:
        return _Change(site, present, later)
    # An installation that was killed has left these.
    for extra in (it for it in present if it is not kept):
        site.fence()
        containers.stop(api, extra)
        containers.delete(api, extra.id)
        containers.delete_image(api, extra.image)
    return None


class _Replacement:
    """Replaces one host's daemon. Wherever the command is killed, a daemon is left running."""

    def __init__(self, context: Context, site: Site, present: Sequence[DaemonContainer]) -> None:
        self._context, self._site, self._api = context, site, site.engine.api
        self._present = present

    def run(self, body: Json) -> None:
        try:
            with self._container(containers.check_body(body)) as check:
                self._wait(check, _has_passed)
                containers.delete(self._api, check)
            self._take_over(body)
        except ReadyupError:
            if self._site.host != "local":
                with ignoring(ReadyupError):
                    containers.delete_image(self._api, body["Image"])
            raise
        for old in self._present:
            containers.delete(self._api, old.id)
        for image in {it.image for it in self._present} - {body["Image"]}:
            containers.delete_image(self._api, image)

    def _take_over(self, body: Json) -> None:
        try:
            # The new daemon waits until the old one has ended.
            with self._container(body) as new:
                for old in self._present:
                    containers.stop(self._api, old)
                self._wait(new, self._is_leader)
        except ReadyupError:
            for old in [it for it in self._present if it.is_running][:1]:
                with ignoring(ReadyupError):
                    self._api.call("POST", f"/containers/{old.id}/start")
            raise

    @contextmanager
    def _container(self, body: Json) -> Iterator[str]:
        """Start a container, and remove it if the block fails. The error then quotes its log."""
        self._site.fence()
        name = f"{self._context.project}-{DAEMON_SERVICE}-{secrets.token_hex(2)}"
        try:
            self._api.call("POST", "/containers/create", body, query={"name": name})
            self._api.call("POST", f"/containers/{name}/start")
            yield name
        except ReadyupError as error:
            quoted = containers.quote_log(self._site.engine, name)
            with ignoring(ReadyupError):
                containers.delete(self._api, name)
            if not isinstance(error, RefusedError):
                raise
            stays = (
                " The previous daemon keeps running."
                if any(it.is_running for it in self._present)
                else ""
            )
            text = f"The new daemon{on_host(self._site.host)} does not work: {error}.{stays}"
            raise RefusedError("\n".join([text, *quoted])) from error

    def _wait(self, container: str, is_done: Callable[[Replica], bool]) -> None:
        deadline = clock.monotonic() + _START_TIMEOUT
        while True:
            if (found := self._site.engine.inspect(container)) is None:
                raise RefusedError("its container was removed")
            if is_done(found):
                return
            if found.restarts or not found.running:
                code = f" with code {found.exit_code}" if found.exit_code else ""
                raise RefusedError(f"it exited{code}")
            if clock.monotonic() > deadline:
                raise RefusedError(f"it did not start watching within {_START_TIMEOUT:g}s")
            if self._context.cancel.wait(_POLL_INTERVAL):
                raise Interrupted("Interrupted while the daemon was starting.")

    def _is_leader(self, daemon: Replica) -> bool:
        return daemon.running and is_installed(self._site.leader())


def _has_passed(check: Replica) -> bool:
    return check.state == "exited" and check.exit_code == 0
