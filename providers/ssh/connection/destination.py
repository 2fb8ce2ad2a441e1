"""Where and how to connect, from what the user typed and from their ssh config."""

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

_WRITTEN = re.compile(
    r"(?:ssh://)?(?:(?P<user>[^\s@:/][^\s:/]*)@)?"
    r"(?:\[(?P<six>[0-9A-Fa-f:.%\w]+)\]|(?P<host>\w[\w.-]*))(?::(?P<port>\d{1,5}))?",
    re.ASCII,
)
_USUAL_KEYS = ("id_ed25519", "id_ecdsa", "id_rsa")
_DEEPEST = 8


@dataclass(frozen=True)
class Destination:
    # What placements, reports and `forget` call the host.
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
    # Where the other hosts reach it. By default the host is asked.
    private_address: str = ""
    # `service:slot`, if the host exists for that one replica.
    dedicated: str = ""
    # Other spellings that name it in a service's `hosts` and to `forget`.
    aliases: frozenset[str] = field(default_factory=frozenset)

    def is_called(self, text: str) -> bool:
        return text in (self.name, self.address, *self.aliases)


def destination(written: str, identity: str | None = None) -> Destination:
    """Resolve `[USER@]ADDRESS[:PORT]`, or an alias, as ssh would."""
    found = _resolve(written, _config(), 0)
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


def _resolve(written: str, config: str, depth: int) -> Destination:
    match = _WRITTEN.fullmatch(written)
    if not match or not 0 < int(match["port"] or 22) < 65536:
        raise ConfigError(f"{written!r} is not a host; write it like deploy@10.0.0.5:22")
    if depth > _DEEPEST:
        raise ConfigError(f"The ProxyJump of {written} in your ssh config leads round in a circle.")
    host = match["six"] or match["host"]
    try:
        # What was typed goes first, so that it wins, also in a ProxyCommand's %p and %r.
        typed = [f"{key} {match[key]}\n" for key in ("user", "port") if match[key]]
        options = paramiko.SSHConfig.from_text("".join([*typed, config])).lookup(host)
        port = int(options.get("port", 22))
    except (paramiko.SSHException, ValueError) as error:
        raise ConfigError(f"Your ssh config cannot be used for {host}: {error}") from error
    user = options.get("user") or getpass.getuser()
    keys = options.get("identityfile") or [f"~/.ssh/{name}" for name in _USUAL_KEYS]
    files = options.get("userknownhostsfile", "~/.ssh/known_hosts ~/.ssh/known_hosts2")
    files += " " + options.get("globalknownhostsfile", "/etc/ssh/ssh_known_hosts")
    name = f"[{host}]" if match["six"] else host
    return Destination(
        # Operators log in under different names, and must agree on what a host is called.
        name=f"{name}:{port}" if match["port"] and port != 22 else name,
        address=options["hostname"],
        user=user,
        port=port,
        identities=tuple(filter(os.path.isfile, map(os.path.expanduser, keys))),
        use_agent=options.get("identitiesonly", "no").lower() != "yes",
        known_hosts=tuple(map(os.path.expanduser, _words(files))),
        key_alias=options.get("hostkeyalias", ""),
        jump=_jump(options.get("proxyjump", "none"), config, depth),
        proxy_command=options.get("proxycommand") or "",
        aliases=frozenset({written, host, f"{user}@{name}", f"{user}@{name}:{port}"}),
    )


def _jump(chain: str, config: str, depth: int) -> Destination | None:
    last = None
    for hop in [] if chain.lower() == "none" else chain.split(","):
        found = _resolve(hop.strip(), config, depth + 1)
        last = replace(found, jump=last) if last else found
    return last


def _config() -> str:
    paths = os.path.expanduser("~/.ssh/config"), "/etc/ssh/ssh_config"
    return "\nHost *\n".join("\n".join(_lines(path, os.path.dirname(path), 0)) for path in paths)


def _words(text: str) -> list[str]:
    try:
        return shlex.split(text, comments=True)
    except ValueError as error:
        raise ConfigError(f"Your ssh config cannot be read at {text!r}: {error}") from error


def _lines(path: str, folder: str, depth: int, block: str = "Host *") -> Iterator[str]:
    """Yield a config file's lines with its Includes expanded, which paramiko does not do."""
    try:
        with open(path, encoding="utf-8", errors="replace") as file:
            lines = file.read().splitlines()
    except OSError:
        return
    for line in lines:
        keyword, *rest = re.split(r"[\s=]+", line.strip(), maxsplit=1)
        if keyword.lower() in ("host", "match"):
            block = line
        if keyword.lower() != "include":
            yield line
        elif depth < _DEEPEST:
            for pattern in _words("".join(rest)):
                for included in sorted(
                    glob.glob(os.path.join(folder, os.path.expanduser(pattern)))
                ):
                    yield from _lines(included, folder, depth + 1, block)
                    # The lines after an Include belong to the block that it stands in.
                    yield block
