"""Reads and writes the ledger's files in a project's folder on a host."""

from __future__ import annotations

import base64
from collections.abc import Callable
from shlex import quote

from readyup.providers.ssh.connection.shell import Shell
from readyup.providers.ssh.hosts.read_ahead import ReadAhead
from readyup.supervisor.errors import LedgerError, NotWrittenError
from readyup.supervisor.state.storage import PARTIAL

# Exit codes of the scripts below.
_ABSENT, _NOT_WRITTEN = 44, 45


class Files:
    """The small private files of a project on one host.

    `folder` is a function because the path is known only after connecting.
    """

    def __init__(self, shell: Shell, folder: Callable[[], str], ahead: ReadAhead) -> None:
        self._shell, self._folder, self._ahead = shell, folder, ahead

    def is_known_to_hold(self, name: str, data: bytes) -> bool:
        """Return whether the file is known to have this content, without asking the host."""
        return self._ahead.has(name, data)

    def read(self, name: str) -> bytes | None:
        path = quote(f"{self._folder()}/{name}")
        if known := self._ahead.take(name):
            return known[name]
        text = self._run("read", name, f"[ -e {path} ] || exit {_ABSENT}; base64 <{path}")
        return None if text is None else base64.b64decode(text)

    def write(self, name: str, data: bytes) -> None:
        folder, partial = quote(self._folder()), quote(PARTIAL + name)
        # printf is built into the shell, so the content is on no command line.
        script = (
            f"mkdir -p {folder} && cd {folder} && "
            f"printf %s '{base64.b64encode(data).decode()}' | base64 -d >{partial} && "
            f"sync {partial} && mv -f {partial} {quote(name)} "
            f"|| {{ rm -f {folder}/{partial}; exit {_NOT_WRITTEN}; }}; sync . || true"
        )
        self._change("write", name, script)

    def delete(self, name: str) -> None:
        self._change("delete from", name, f"rm -f {quote(f'{self._folder()}/{name}')}")

    def clear(self) -> None:
        """Delete this host's copy of the ledger. Locks and copied mounts stay."""
        self._change("delete from", "", f"rm -f {quote(self._folder())}/*.json")

    def names(self) -> list[str]:
        folder = quote(self._folder())
        listing = self._run("list", "", f"[ -d {folder} ] || exit {_ABSENT}; ls {folder}/")
        return (listing or "").split()

    def _change(self, action: str, name: str, script: str) -> None:
        try:
            self._run(action, name, script)
        finally:
            # Afterwards, because another thread may start to read ahead in the meantime.
            self._ahead.discard(name or None)

    def _run(self, action: str, name: str, script: str) -> str | None:
        code, text = self._shell.run(script)
        if code and code != _ABSENT:
            full = "No space left" in text or "quota" in text
            why = "the disk is full" if full else text.strip()
            where = f"{self._shell.host}:{self._folder()}/{name}"
            kind = NotWrittenError if code == _NOT_WRITTEN else LedgerError
            raise kind(f"Cannot {action} the ledger at {where}: {why}.")
        return None if code else text
