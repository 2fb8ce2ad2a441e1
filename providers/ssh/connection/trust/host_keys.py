"""Verifies a host's SSH key. An unknown key is accepted only under `accept-new`."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Sequence

from readyup.providers.ssh.connection.config.options import expand
from readyup.providers.ssh.connection.config.syntax import select_algorithms
from readyup.providers.ssh.connection.destination import Destination
from readyup.providers.ssh.connection.errors import HostKeyError
from readyup.providers.ssh.connection.programs import run_program
from readyup.providers.ssh.connection.public_keys import (
    CERTIFICATE_SUFFIX,
    PublicKey,
    key_kind,
    parse_key,
)
from readyup.providers.ssh.connection.trust import known_hosts
from readyup.providers.ssh.connection.trust.certificates import certificate_problem
from readyup.providers.ssh.connection.trust.known_hosts import AUTHORITY, REVOKED, Entry
from readyup.providers.ssh.connection.trust.revocation import is_revoked
from readyup.supervisor.util.log import get_logger
from readyup.supervisor.util.text import one_line

log = get_logger(__name__)

_RSA_ALGORITHMS = ("rsa-sha2-512", "rsa-sha2-256")
# The new keys that this process has accepted, by file and name. If the file cannot keep a key, a
# reconnect must still not accept another one.
_accepted: dict[tuple[str, str], PublicKey] = {}


class HostKeys:
    """The known keys of one destination: its pinned keys, or else those in known_hosts."""

    def __init__(self, destination: Destination) -> None:
        self._destination, self._trust = destination, destination.trust
        self._host = (self._trust.key_alias or destination.address).lower()
        has_port = destination.port != 22 and not self._trust.key_alias
        self._name = f"[{self._host}]:{destination.port}" if has_port else self._host
        self._unreadable: list[str] = []

    def on_file(self) -> list[Entry]:
        """Return the entries that could decide on a key, without running a command for them."""
        return [it for name in dict.fromkeys([self._name, self._host]) for it in self._read(name)]

    def algorithms(self, supported: Sequence[str]) -> list[str]:
        """Return the algorithms to allow, so ordered that the host presents what we can verify."""
        entries = self._entries(self._name, None) or self._read(self._host)
        known = {it.key.kind for it in entries if not it.marker}
        has_authority = any(it.marker == AUTHORITY for it in entries)

        def is_unknown(algorithm: str) -> bool:
            if has_authority and algorithm.endswith(CERTIFICATE_SUFFIX):
                return False
            return key_kind(algorithm).removesuffix(CERTIFICATE_SUFFIX) not in known

        if self._destination.pinned_keys:
            return sorted(supported, key=is_unknown)
        default = [*(it + CERTIFICATE_SUFFIX for it in supported), *supported]
        setting = self._trust.key_algorithms
        if not setting.startswith("-"):
            # The same key, with a signature that is still safe.
            setting = re.sub(r"ssh-rsa(?=,|$)", ",".join(_RSA_ALGORITHMS), setting)
        if not (allowed := select_algorithms(setting, default, default)):
            raise HostKeyError("readyup supports none of the HostKeyAlgorithms in your ssh config")
        return sorted(allowed, key=is_unknown)

    def verify(self, key: PublicKey, algorithm: str, bits: int, allowed: Sequence[str]) -> None:
        """Check the key that the host has signed with. `allowed` is what `algorithms` returned."""
        shown = f"its host key ({key.plain.kind} {key.fingerprint})"
        if key.plain.kind == "ssh-rsa" and bits < self._trust.min_rsa_bits:
            raise HostKeyError(f"{shown} has {bits} bits, which is less than RequiredRSASize")
        if self._destination.pinned_keys:
            if key not in map(parse_key, self._destination.pinned_keys):
                raise HostKeyError(f"{shown} is not the one that was pinned for it")
            return
        for path in self._trust.revoked_keys:
            if is_revoked(key, path):
                raise HostKeyError(f"{shown} is revoked in {path}")

        entries = self._entries(self._name, key)
        if self._name != self._host and all(it.marker for it in entries):
            # As in ssh, an entry without a port serves every port that has no key of its own.
            without_port = self._read(self._host)
            entries += [it for it in without_port if it.marker or it.key == key.plain]
        for entry in entries:
            if entry.marker == REVOKED and entry.key.plain in (key.plain, key.authority):
                raise HostKeyError(f"{shown} is revoked in your known_hosts, at {entry.where}")

        note = ""
        if key.is_certificate:
            problem: str | None = "is not from an authority in your known_hosts"
            if any(it.marker == AUTHORITY and it.key == key.authority for it in entries):
                algorithms = self._trust.ca_algorithms
                problem = certificate_problem(key, self._host, algorithms, time.time())
            if problem is None:
                return
            if algorithm.removesuffix(CERTIFICATE_SUFFIX) not in allowed:
                raise HostKeyError(
                    f"its certificate {problem}, and HostKeyAlgorithms requires a valid certificate"
                )
            note = f"its certificate {problem}, and "
        if not self._is_listed(key.plain, entries, note):
            self._accept_new(key.plain, note + shown)

    def _is_listed(self, key: PublicKey, entries: list[Entry], note: str = "") -> bool:
        """Return whether the key is listed, and raise if only other keys are."""
        own = [it for it in entries if not it.marker]
        if own and key not in (it.key for it in own):
            raise HostKeyError(
                f"{note}its host key has changed: it is now {key.kind} {key.fingerprint}, unlike "
                f"the one at {own[0].where}. Someone may be intercepting the connection. If the "
                f"host was rebuilt, run `ssh-keygen -R '{self._name}'` and add its new key"
            )
        return bool(own)

    def _accept_new(self, key: PublicKey, subject: str) -> None:
        destination, path = self._destination, self._trust.own_file
        if self._unreadable:
            raise HostKeyError(f"{subject} is unknown, and {self._unreadable[0]}")
        if not path:
            raise HostKeyError(f"{subject} is unknown, and UserKnownHostsFile is `none`")
        # Any other name would be a pattern in the file.
        if not (self._trust.accept_new and re.fullmatch(r"[\w.:%/+=-]+", self._host)):
            raise HostKeyError(
                f"{subject} is unknown. Check that fingerprint, then add it to known_hosts: "
                f"`ssh-keyscan -p {destination.port} {destination.address} >> {path}`, or connect "
                "once with ssh"
            )
        try:
            with known_hosts.appending(path) as file:
                # Another thread or command may have added a key since the files were read.
                if not self._is_listed(key, self._read(self._name)):
                    known_hosts.append(file, self._name, key, hashed=self._trust.hash_names)
                    log.info(
                        "added the host key of %s to %s: %s", self._name, path, key.fingerprint
                    )
        except OSError as error:
            log.warning("cannot add the host key of %s to %s: %s", self._name, path, error)
        if _accepted.setdefault((path, self._name), key) != key and not self._read(self._name):
            raise HostKeyError(
                f"{subject} has changed since this command first connected. Someone may be "
                "intercepting the connection"
            )

    def _entries(self, name: str, key: PublicKey | None) -> list[Entry]:
        if self._destination.pinned_keys or not self._trust.known_hosts_command:
            return self._read(name)
        return [*self._read(name), *self._ask_command(name, key)]

    def _read(self, name: str) -> list[Entry]:
        if pinned := self._destination.pinned_keys:
            return [Entry("", key, "") for key in map(parse_key, pinned) if key]
        entries = []
        for path in self._trust.known_hosts:
            try:
                entries += known_hosts.read_entries(path, name)
            except (FileNotFoundError, NotADirectoryError):
                continue
            except OSError as error:
                self._unreadable.append(f"{path} cannot be read: {error.strerror}")
        return entries

    def _ask_command(self, name: str, key: PublicKey | None) -> list[Entry]:
        """Run KnownHostsCommand. Without a key, its answer only orders the algorithms."""
        program, *arguments = self._trust.known_hosts_command
        if not (os.path.isabs(program) and os.path.exists(program)):
            # ssh also continues without it.
            why = "does not exist" if os.path.isabs(program) else "is not an absolute path"
            self._unreadable.append(f"the KnownHostsCommand {program} {why}")
            return []
        tokens = {"H": name, "I": "ORDER"} | dict.fromkeys("fKt", "NONE")
        if key:
            tokens |= {"I": "HOSTNAME", "f": key.fingerprint, "K": key.data, "t": key.kind}
        try:
            result = run_program([program, *(expand(it, tokens) for it in arguments)])
        except (OSError, ValueError) as error:
            raise HostKeyError(
                f"the KnownHostsCommand of your ssh config failed: {error}"
            ) from error
        if result.code:
            why = one_line(result.errors) or f"exit code {result.code}"
            raise HostKeyError(f"the KnownHostsCommand of your ssh config failed: {why}")
        return list(
            known_hosts.parse_entries(result.output.splitlines(), "KnownHostsCommand", name)
        )
