"""Finds the keys to log in with, in files and in the ssh-agent, and puts them in order."""

from __future__ import annotations

import base64
import hashlib
import os
import socket
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

import paramiko

from readyup.providers.ssh.connection.destination import Destination
from readyup.providers.ssh.connection.paramiko_workarounds import OfferedKey, agent_keys
from readyup.providers.ssh.connection.public_keys import PublicKey, parse_key
from readyup.supervisor.util.log import get_logger, ignoring

log = get_logger(__name__)

_AGENT_TIMEOUT = 10.0
_KEY_ERRORS = (ValueError, paramiko.pkey.UnknownKeyType, paramiko.SSHException, EOFError, OSError)
_PRIVATE_KEY_MAGIC = b"openssh-key-v1\0"


class Credentials:
    """The keys for one destination. `stack` closes the connection to the agent."""

    def __init__(self, destination: Destination, stack: ExitStack) -> None:
        self._destination = destination
        # Why a key file cannot be used.
        self.notes: list[str] = []
        self._stack = stack
        self._has_unidentified_file = False

    @cached_property
    def _in_agent(self) -> dict[PublicKey, paramiko.PKey]:
        return _ask_agent(self._destination.agent, self._stack)

    def keys(self) -> Iterator[OfferedKey]:
        """Yield each key to offer once. The agent is not asked if a key file is accepted first."""
        offers = self._offers()
        if remembered := _read_public_key(str(self._note)):
            offers = iter(sorted(offers, key=lambda offer: offer[0] != remembered))
        seen = set()
        for key, signer in offers:
            if key not in seen:
                seen.add(key)
                yield OfferedKey(key.kind, key.blob, signer)

    def _offers(self) -> Iterator[tuple[PublicKey, paramiko.PKey]]:
        """Yield the identity files' keys, each after its certificates, and then the agent's."""
        destination = self._destination
        paths = dict.fromkeys(it.removesuffix("-cert.pub") for it in destination.identities)
        files = [*destination.certificates, *(f"{it}-cert.pub" for it in paths)]
        certificates = [it for it in map(_read_public_key, files) if it and it.is_certificate]
        named = {it.plain for it in certificates}
        for key, signer in filter(None, map(self._load, paths)):
            named.add(key)
            yield from ((it, signer) for it in certificates if it.plain == key)
            yield key, signer
        yield from (
            (it, self._in_agent[it.plain]) for it in certificates if it.plain in self._in_agent
        )
        yield from (offer for offer in self._in_agent.items() if offer[0].plain in named)
        # An encrypted PEM file does not show which of the agent's keys it holds.
        if destination.use_agent or self._has_unidentified_file:
            yield from self._in_agent.items()

    def _load(self, path: str) -> tuple[PublicKey, paramiko.PKey] | None:
        """Return an identity file's key, and what can sign with it: the file or the agent."""
        problem = ""
        if os.path.isfile(path):
            try:
                private = paramiko.PKey.from_path(path)
            except (TypeError, paramiko.PasswordRequiredException):
                problem = f"{path} has a passphrase, so add it to your agent with `ssh-add {path}`"
            except _KEY_ERRORS:
                problem = f"{path} is not a private key that can be read"
            else:
                return PublicKey(private.asbytes()), private
        public = _public_half(path) or _read_public_key(path) or _read_public_key(f"{path}.pub")
        if public and public in self._in_agent:
            return public, self._in_agent[public]
        if problem:
            log.debug("skipping an SSH key: %s", problem)
            self.notes.append(problem)
            self._has_unidentified_file |= public is None
        return None

    def remember(self, key: OfferedKey) -> None:
        """Note the key that the host accepted, so that later commands offer it first."""
        with ignoring(OSError):
            self._note.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._note.write_text(PublicKey(key.asbytes()).line)

    @property
    def _note(self) -> Path:
        to = self._destination
        name = hashlib.sha256(repr((to.user, to.address, to.port, to.identities)).encode())
        cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        return Path(cache, "readyup", "ssh-logins", name.hexdigest()[:32])


def credentials_state(destination: Destination) -> object:
    """Return a value that changes when a key file or the agent's list of keys does."""
    bases = (*destination.identities, *destination.certificates)
    files = []
    for path in (base + suffix for base in bases for suffix in ("", ".pub", "-cert.pub")):
        if os.path.exists(path):
            with ignoring(OSError):
                files.append((path, os.stat(path).st_mtime_ns))
    with ExitStack() as stack:
        return files, set(_ask_agent(destination.agent, stack))


def _ask_agent(path: str, stack: ExitStack) -> dict[PublicKey, paramiko.PKey]:
    if path:
        with ignoring(*_KEY_ERRORS):
            connection = stack.enter_context(socket.socket(socket.AF_UNIX))
            connection.settimeout(_AGENT_TIMEOUT)
            connection.connect(path)
            return {PublicKey(it.asbytes()): it for it in agent_keys(connection)}
    return {}


def _read_start(path: str) -> str:
    if os.path.isfile(path):
        with ignoring(OSError), open(path, encoding="utf-8", errors="replace") as file:
            return file.read(1 << 16)
    return ""


def _read_public_key(path: str) -> PublicKey | None:
    text = _read_start(path)
    return parse_key(text) if text and "PRIVATE KEY" not in text else None


def _public_half(path: str) -> PublicKey | None:
    """Return the public key that a private key in OpenSSH's format holds in clear."""
    lines = _read_start(path).splitlines()
    if lines[:1] == ["-----BEGIN OPENSSH PRIVATE KEY-----"]:
        with ignoring(ValueError):
            data = base64.b64decode("".join(it for it in lines if not it.startswith("-")))
            message = paramiko.Message(data.removeprefix(_PRIVATE_KEY_MAGIC))
            _cipher, _kdf, _kdf_options = (message.get_binary() for _ in range(3))
            return PublicKey(message.get_binary()) if message.get_int() == 1 else None
    return None
