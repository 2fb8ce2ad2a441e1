"""Describes SSH hosts as places for an installed daemon."""

from __future__ import annotations

from functools import partial
from shlex import quote

from readyup.providers.docker.api.docker_config import proxy_variables
from readyup.providers.docker.daemon.installer import DockerDaemonInstaller
from readyup.providers.docker.daemon.site import Access, Installation, Site
from readyup.providers.ssh.hosts.host import Host
from readyup.providers.ssh.hosts.host_set import HostSet
from readyup.supervisor.backend.images import Images
from readyup.supervisor.errors import RefusedError
from readyup.supervisor.state.lock import DAEMON
from readyup.supervisor.util.text import one_line


def host_installer(host_set: HostSet, images: Images) -> DockerDaemonInstaller:
    def sites(project: str) -> list[Site]:
        return [
            Site(
                host.name,
                host.engine,
                partial(_installation, host),
                partial(_access, host),
                partial(host.locks.holder, DAEMON),
                partial(_fence, host_set, host),
                is_member=host.name not in host_set.forgotten,
            )
            for host in host_set.reachable_hosts(include_forgotten=True)
        ]

    return DockerDaemonInstaller(sites, images)


def _fence(host_set: HostSet, host: Host) -> None:
    # A forgotten host's daemon may be holding the lock there, and its ledger is out of date.
    if host.name not in host_set.forgotten:
        host_set.fence(host)


def _installation(host: Host) -> Installation:
    proxies = proxy_variables(host.engine.api.url)
    return Installation(host.name, host.ledger_folder, host.folder, proxies)


def _access(host: Host) -> Access:
    ledger, socket = quote(host.ledger_folder), quote(host.engine_socket)
    text = host.shell.check_output(
        f"umask 077; mkdir -p {ledger} {quote(host.folder)} && stat -L -c '%u %g' {ledger} {socket}"
    )
    try:
        user, group, _, socket_group = map(int, text.split())
    except ValueError:
        raise RefusedError(f"`stat` on {host.name} printed {one_line(text)!r}") from None
    return Access(host.engine_socket, user, group, socket_group)
