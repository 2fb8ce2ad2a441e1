"""Reads what is installed on a host, and explains why its engine does not respond."""

from __future__ import annotations

from dataclasses import dataclass

from readyup.providers.ssh.connection.shell import Shell

# The programs that readyup runs on a host, each with its package.
TOOLS = {"flock": "util-linux", "timeout": "coreutils", "base64": "coreutils", "tar": "tar"}

DEFAULT_SOCKET = "/var/run/docker.sock"
# Sets `$socket` to the first of the engine's usual sockets that the user may write to, and
# `$has_socket` if any of them exists.
FIND_SOCKET = f"""\
socket= has_socket=
for it in "${{DOCKER_HOST#unix://}}" {DEFAULT_SOCKET} "/run/user/$(id -u)/docker.sock"; do
  if [ -z "$socket" ] && [ -S "$it" ]; then has_socket=yes; [ ! -w "$it" ] || socket=$it; fi
done"""

# Prints a `key=value` line for each fact. It changes nothing.
_SCRIPT = f"""\
PATH=$PATH:/usr/local/sbin:/usr/sbin:/sbin:/snap/bin
has() {{ command -v "$1" >/dev/null; }}
[ -r /etc/os-release ] && . /etc/os-release
echo "systems=$ID $ID_LIKE"; echo "name=${{PRETTY_NAME:-$(uname -s)}}"
echo "user=$(id -un)"; echo "uid=$(id -u)"; echo "groups=$(id -Gn)"
for it in dockerd dnf {" ".join(TOOLS)}; do has $it && found="$found $it"; done
echo "programs=$found"
{FIND_SOCKET}
echo "has_socket=$has_socket"; echo "socket=$socket"
if [ -d /run/systemd/system ]; then
  echo systemd=yes; echo "enabled=$(systemctl is-enabled docker.service 2>/dev/null)"
fi"""


@dataclass(frozen=True)
class Software:
    """The state of a host, as far as `setup` depends on it."""

    # The `ID` and `ID_LIKE` of its os-release, the most specific first.
    systems: tuple[str, ...]
    system_name: str
    user: str
    is_root: bool = False
    groups: frozenset[str] = frozenset()
    programs: frozenset[str] = frozenset()
    has_socket: bool = False
    may_use_socket: bool = False
    has_systemd: bool = False
    # Whether systemd has a Docker service that it does not start at boot.
    is_disabled_at_boot: bool = False

    @property
    def has_docker(self) -> bool:
        return "dockerd" in self.programs or self.has_socket

    @property
    def uses_system_engine(self) -> bool:
        """False for a user who has a rootless engine, or no access yet."""
        return self.is_root or "docker" in self.groups

    @property
    def is_socket_closed_to_group(self) -> bool:
        """Whether the user is in the docker group, and still may not use the socket."""
        return self.has_socket and not self.may_use_socket and "docker" in self.groups

    @property
    def missing_tools(self) -> list[str]:
        return [it for it in TOOLS if it not in self.programs]


def read_software(shell: Shell) -> Software:
    lines = (line.partition("=") for line in shell.run(_SCRIPT).text.splitlines())
    found = {key: value for key, _, value in lines}
    return Software(
        systems=tuple(found.get("systems", "").split()),
        system_name=found.get("name", "an unknown system"),
        user=found.get("user", ""),
        is_root=found.get("uid") == "0",
        groups=frozenset(found.get("groups", "").split()),
        programs=frozenset(found.get("programs", "").split()),
        has_socket=bool(found.get("has_socket")),
        may_use_socket=bool(found.get("socket")),
        has_systemd="systemd" in found,
        is_disabled_at_boot=found.get("enabled") == "disabled",
    )


def engine_problem(software: Software) -> str:
    """Return why the host's engine does not respond, with the fix, or "" if that is unknown."""
    setup = "`readyup setup`, with the same --host or --target,"
    if not software.has_docker:
        return f"Docker is not installed there. {setup} installs it."
    if software.may_use_socket:
        return ""
    if software.is_socket_closed_to_group:
        return (
            f"The user {software.user} is in the docker group, but that group has no write access "
            "to the engine's socket. Check its owner and mode with `ls -l /var/run/docker.sock`."
        )
    if software.has_socket:
        return f"The user {software.user} is not in the docker group. {setup} adds the user."
    return f"Docker is installed there, but is not running. {setup} starts it."
