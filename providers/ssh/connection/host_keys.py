"""Verifies a host's SSH key. An unknown key is never accepted."""

from __future__ import annotations

import base64
import fnmatch
import hmac
from collections.abc import Iterator

import paramiko

from readyup.providers.ssh.connection.destination import Destination
from readyup.supervisor.errors import UnavailableError
from readyup.supervisor.util.log import ignoring

# known_hosts lists the key for these algorithms under the type ssh-rsa.
_RSA_ALGORITHMS = ("rsa-sha2-512", "rsa-sha2-256")


class HostKeyError(UnavailableError):
    """The host's key is unknown, has changed or is revoked."""


class HostKeys:
    """The known keys of one destination: its pinned keys, or else those in known_hosts."""

    def __init__(self, destination: Destination) -> None:
        self._destination = destination
        host = (
            destination.address
            if destination.port == 22
            else f"[{destination.address}]:{destination.port}"
        )
        self._name = (destination.key_alias or host).lower()
        # Each entry has a marker such as @revoked, the key's type, its data, and its file and line.
        self._entries = [("", *key.split()[:2], "") for key in destination.pinned_keys]
        if not self._entries:
            self._entries = [
                it for path in destination.known_hosts for it in self._read_known_hosts(path)
            ]

    def preferred(self, algorithms: tuple[str, ...]) -> list[str]:
        """Order the algorithms so that the host presents a key of a type that we know."""
        known = {kind for marker, kind, *_ in self._entries if not marker}
        return sorted(
            algorithms, key=lambda it: ("ssh-rsa" if it in _RSA_ALGORITHMS else it) not in known
        )

    def verify(self, key: paramiko.PKey) -> None:
        destination = self._destination
        markers = {marker for marker, _, data, _ in self._entries if data == key.get_base64()}
        shown = f"{key.get_name()} {key.fingerprint}"
        if "@revoked" in markers:
            raise HostKeyError(f"its host key ({shown}) is revoked in your known_hosts")
        if "" in markers:
            return
        if destination.pinned_keys:
            raise HostKeyError(f"its host key ({shown}) is not the one that was pinned for it")
        if others := [where for marker, _, _, where in self._entries if not marker]:
            raise HostKeyError(
                f"its host key has changed: it is now {shown}, unlike the one at {others[0]}. "
                "Someone may be intercepting the connection. If the host was rebuilt, run "
                f"`ssh-keygen -R '{self._name}'` and add its new key"
            )
        raise HostKeyError(
            f"its host key ({shown}) is unknown. Check that fingerprint, then add it to "
            f"known_hosts: `ssh-keyscan -p {destination.port} {destination.address} "
            f">> {destination.known_hosts[0]}`, or connect once with ssh"
        )

    def _read_known_hosts(self, path: str) -> Iterator[tuple[str, str, str, str]]:
        with ignoring(OSError), open(path, encoding="utf-8", errors="replace") as file:
            for number, line in enumerate(file, 1):
                words = line.split()
                marker = words.pop(0) if line.lstrip().startswith("@") else ""
                if len(words) >= 3 and not words[0].startswith("#") and self._matches(words[0]):
                    yield marker, words[1], words[2], f"{path}:{number}"

    def _matches(self, hosts: str) -> bool:
        if hosts.startswith("|1|"):
            try:
                salt, digest = map(base64.b64decode, hosts[3:].split("|"))
            except ValueError:
                return False
            return hmac.digest(salt, self._name.encode(), "sha1") == digest
        patterns = hosts.lower().replace("[", "[[]").split(",")
        hits = [it for it in patterns if fnmatch.fnmatchcase(self._name, it.removeprefix("!"))]
        return bool(hits) and not any(it.startswith("!") for it in hits)
