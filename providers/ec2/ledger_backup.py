"""The operator's copy of the ledger, for the day when every instance is lost at once."""

from __future__ import annotations

import hashlib
import json
from contextlib import suppress

from readyup.providers.ec2.aws.parameter_store import Mark
from readyup.providers.ec2.host_set import Ec2Roster
from readyup.providers.ec2.resources import MIRROR
from readyup.supervisor.errors import LedgerError
from readyup.supervisor.model.records import State
from readyup.supervisor.model.spec import Json, Spec
from readyup.supervisor.state.ledger import STATE_FILE, Ledger
from readyup.supervisor.state.storage import Shelf


class Mirror:
    def __init__(self, roster: Ec2Roster, shelf: Shelf) -> None:
        self._roster, self._shelf = roster, shelf
        self._estate = roster.estate
        self._taken: tuple[State, set[str]] | None = None

    def follow(self, state: State) -> None:
        """Copy the hosts' ledger, if it has changed and no work is under way."""
        hosts = set(self._roster.hosts)
        if state.current is None and hosts & set(self._saved().get("hosts", ())):
            self._estate.folder.delete(MIRROR)
        if state.current is None or state.intent or self._taken == (state, hosts):
            return
        names = [name for name in self._shelf.names() if name.startswith("revision-")]
        files = {name: (self._shelf.read(name) or b"").decode() for name in [*names, STATE_FILE]}
        register = self._estate.steady.register
        charter = register.charter()
        if charter is None or charter.closed or Ledger(self._shelf).load() != state:
            return
        revision = files.get(f"revision-{state.current}.json", "")
        mark = Mark(hashlib.sha256(revision.encode()).hexdigest())
        saved = {"digest": mark.digest, "hosts": sorted(hosts), "files": files}
        self._estate.folder.write(MIRROR, json.dumps(saved).encode())
        if register.mark(charter) != mark:
            register.set_mark(charter, mark)
        self._taken = state, hosts

    def rescue(self) -> Spec | None:
        """Return the current revision, if its hosts are all gone and this copy is still of it."""
        saved, register = self._saved(), self._estate.register
        if not saved or self._roster.live.keys() & set(saved["hosts"]):
            return None
        charter = register.charter()
        if charter is None or charter.closed or register.mark(charter) != Mark(saved["digest"]):
            # Another operator has taken the project down, or deployed something newer.
            self._estate.folder.delete(MIRROR)
            return None
        ledger = Ledger(_Copy(saved["files"]))  # type: ignore[arg-type]
        return ledger.current(ledger.load())

    def restore(self) -> None:
        """Give the copy to hosts that have no ledger. The caller holds the lock."""
        if self._shelf.read(STATE_FILE) is None and self.rescue():
            # The state comes last, after the revisions that it names.
            for name, text in self._saved()["files"].items():
                self._shelf.write(name, text.encode())

    def _saved(self) -> Json:
        with suppress(LedgerError, ValueError, TypeError, KeyError):
            saved = json.loads(self._estate.folder.read(MIRROR) or b"")
            return {key: saved[key] for key in ("digest", "hosts", "files")}
        return {}


class _Copy:
    """As much of a shelf as reading a ledger takes."""

    def __init__(self, files: dict[str, str]) -> None:
        self._files = files

    def where(self, name: str) -> str:
        return f"{name} in this machine's {MIRROR}"

    def read(self, name: str) -> bytes | None:
        return self._files[name].encode() if name in self._files else None
