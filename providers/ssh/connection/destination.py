"""Works out where and how to connect, from what the user typed and from their ssh config."""

from __future__ import annotations

import getpass
import glob
import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import paramiko

from readyup.supervisor.errors import ConfigError
from readyup.supervisor.util.log import get_logger

log = get_logger(__name__)

_DESTINATION = re.compile(
    r"(?:ssh://)?(?:(?P<user>[^\s@:/][^\s:/]*)@)?"
    r"(?:\[(?P<six>[0-9A-Fa-f:.%\w]+)\]|(?P<host>\w[\w.-]*))(?::(?P<port>\d{1,5}))?",
    re.ASCII,
)
_DEFAULT_KEYS = ("id_ed25519", "id_ecdsa", "id_rsa")
# Limits the nesting of both ProxyJump and Include.
_MAX_DEPTH = 8


@dataclass(frozen=True)
class Destination:
    """The address, user and keys with which to connect to one host."""

    # The host's name in placements, in reports and for `forget`.
    name: str
    address: str
    user: str
    port: int = 22
    identities: tuple[str, ...] = ()
    use_agent: bool = True
    # Lines such as `ssh-ed25519 AAAA…`. If there are any, no known_hosts file is consulted.
    pinned_keys: tuple[str, ...] = ()
    known_hosts: tuple[str, ...] = ()
    key_alias: str = ""
    jump: Destination | None = None
    proxy_command: str = ""
    # The address at which the other hosts reach it. If empty, it is detected on the host.
    private_address: str = ""
    # `service:slot`, if the host is dedicated to that one replica.
    dedicated: str = ""
    # Other names that are accepted for it in a service's `hosts` and by `forget`.
    aliases: frozenset[str] = field(default_factory=frozenset)

    def has_name(self, text: str) -> bool:
        return text in (self.name, self.address, *self.aliases)


def destination(text: str, identity: str | None = None) -> Destination:
    """Resolve `[USER@]ADDRESS[:PORT]`, or an alias, as ssh would."""
    found = _resolve(text, _read_config(), 0)
    if identity is None:
        return found
    path = os.path.abspath(os.path.expanduser(identity))
    if not os.path.isfile(path):
        raise ConfigError(
            f"The SSH key {path} does not exist; check -i or the target's `identity`."
        )
    return _with_identity(found, path)


def _with_identity(found: Destination, path: str) -> Destination:
    jump = _with_identity(found.jump, path) if found.jump else None
    return replace(found, identities=(path, *found.identities), jump=jump)


def _resolve(text: str, config: str, depth: int) -> Destination:
    match = _DESTINATION.fullmatch(text)
    if not match or not 0 < int(match["port"] or 22) < 65536:
        raise ConfigError(f"{text!r} is not a host; write it like deploy@10.0.0.5:22")
    if depth > _MAX_DEPTH:
        raise ConfigError(f"The ProxyJump of {text} in your ssh config forms a loop.")
    host = match["six"] or match["host"]
    try:
        # The typed user and port go first, so that they override the config, including the %p and
        # %r of a ProxyCommand.
        typed = [f"{key} {match[key]}\n" for key in ("user", "port") if match[key]]
        options = paramiko.SSHConfig.from_text("".join([*typed, config])).lookup(host)
        port = int(options.get("port", 22))
    except (paramiko.SSHException, ValueError) as error:
        raise ConfigError(f"Your ssh config cannot be used for {host}: {error}") from error
    user = options.get("user") or getpass.getuser()
    keys = options.get("identityfile") or [f"~/.ssh/{name}" for name in _DEFAULT_KEYS]
    files = options.get("userknownhostsfile", "~/.ssh/known_hosts ~/.ssh/known_hosts2")
    files += " " + options.get("globalknownhostsfile", "/etc/ssh/ssh_known_hosts")
    name = f"[{host}]" if match["six"] else host
    return Destination(
        # The name leaves out the user, so that operators with different logins agree on it.
        name=f"{name}:{port}" if match["port"] and port != 22 else name,
        address=options["hostname"],
        user=user,
        port=port,
        identities=tuple(filter(os.path.isfile, map(os.path.expanduser, keys))),
        use_agent=options.get("identitiesonly", "no").lower() != "yes",
        known_hosts=tuple(map(os.path.expanduser, _split_words(files))),
        key_alias=options.get("hostkeyalias", ""),
        jump=_resolve_jumps(options.get("proxyjump", "none"), config, depth),
        proxy_command=options.get("proxycommand") or "",
        aliases=frozenset({text, host, f"{user}@{name}", f"{user}@{name}:{port}"}),
    )


def _resolve_jumps(chain: str, config: str, depth: int) -> Destination | None:
    last = None
    for hop in [] if chain.lower() == "none" else chain.split(","):
        found = _resolve(hop.strip(), config, depth + 1)
        last = replace(found, jump=last) if last else found
    return last


def _read_config() -> str:
    paths = os.path.expanduser("~/.ssh/config"), "/etc/ssh/ssh_config"
    return "\nHost *\n".join(
        "\n".join(_config_lines(path, os.path.dirname(path), 0)) for path in paths
    )


def _split_words(text: str) -> list[str]:
    try:
        return shlex.split(text, comments=True)
    except ValueError as error:
        raise ConfigError(f"Your ssh config cannot be read at {text!r}: {error}") from error


def _config_lines(path: str, folder: str, depth: int, block: str = "Host *") -> Iterator[str]:
    """Yield a config file's lines with its Includes expanded, which paramiko does not do."""
    try:
        with open(path, encoding="utf-8", errors="replace") as file:
            lines = file.read().splitlines()
    except OSError as error:
        log.debug("skipping an ssh config file: %s", error)
        return
    for line in lines:
        keyword, *rest = re.split(r"[\s=]+", line.strip(), maxsplit=1)
        if keyword.lower() in ("host", "match"):
            block = line
        if keyword.lower() != "include":
            yield line
        elif depth < _MAX_DEPTH:
            for pattern in _split_words("".join(rest)):
                for included in sorted(
                    glob.glob(os.path.join(folder, os.path.expanduser(pattern)))
                ):
                    yield from _config_lines(included, folder, depth + 1, block)
                    # The lines after an Include belong to the block that contains the Include.
                    yield block
