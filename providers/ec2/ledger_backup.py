"""Keeps a backup of the ledger on the operator's machine, in case all instances are lost."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Mapping
from typing import TypeVar

from readyup.providers.ec2.aws.parameter_store import RevisionDigest
from readyup.providers.ec2.host_set import Ec2HostSet
from readyup.providers.ec2.resources import BACKUP_FILE
from readyup.supervisor.errors import LedgerError
from readyup.supervisor.model.records import LedgerState
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.spec import Json
from readyup.supervisor.state import codec, file_format
from readyup.supervisor.state.ledger import STATE_FILE, DamagedLedgerError, Ledger, NewerLedgerError
from readyup.supervisor.state.storage import StateStorage
from readyup.supervisor.util.log import ignoring

T = TypeVar("T")


class LedgerBackup:
    """A local copy of the ledger's state and revisions, which new instances are restored from."""

    def __init__(self, host_set: Ec2HostSet, storage: StateStorage) -> None:
        self._host_set, self._storage = host_set, storage
        self._resources = host_set.resources
        # The state and the host names that were last backed up.
        self._backed_up: tuple[LedgerState, set[str]] | None = None

    def update(self, state: LedgerState) -> None:
        """Back up the hosts' ledger, if it has changed and no operation is in progress."""
        hosts = set(self._host_set.hosts)
        if state.current is None and hosts & set(self._load().get("hosts", ())):
            self._resources.folder.delete(BACKUP_FILE)
        if state.current is None or state.intent or self._backed_up == (state, hosts):
            return
        names = [name for name in self._storage.names() if name.startswith("revision-")]
        files = {name: (self._storage.read(name) or b"").decode() for name in [*names, STATE_FILE]}
        parameters = self._resources.uninterruptible.parameters
        deployment = parameters.read_deployment()
        if deployment is None or deployment.closed or Ledger(self._storage).load() != state:
            return
        revision = files.get(f"revision-{state.current}.json", "")
        revision_digest = RevisionDigest(hashlib.sha256(revision.encode()).hexdigest())
        saved = {"digest": revision_digest.digest, "hosts": sorted(hosts), "files": files}
        self._resources.folder.write(BACKUP_FILE, json.dumps(saved).encode())
        if parameters.read_revision_digest(deployment) != revision_digest:
            parameters.write_revision_digest(deployment, revision_digest)
        self._backed_up = state, hosts

    def recoverable_revision(self) -> Revision | None:
        """Return the backup's current revision, if its hosts are all gone and it is up to date."""
        saved, parameters = self._load(), self._resources.parameters
        if not saved or self._host_set.live.keys() & set(saved["hosts"]):
            return None
        deployment = parameters.read_deployment()
        if (
            deployment is None
            or deployment.closed
            or parameters.read_revision_digest(deployment) != RevisionDigest(saved["digest"])
        ):
            # Another operator has taken the project down, or deployed something newer.
            self._resources.folder.delete(BACKUP_FILE)
            return None
        return self._current_revision(saved["files"])

    def restore(self) -> None:
        """Write the backup to the hosts if they have no ledger. The caller must hold the lock."""
        if self._storage.read(STATE_FILE) is None and self.recoverable_revision():
            # The state file is written last, after the revisions that it refers to.
            for name, text in self._load()["files"].items():
                self._storage.write(name, text.encode())

    def _load(self) -> Json:
        """Return the content of the backup file, or nothing if it is missing or unreadable."""
        with ignoring(LedgerError, ValueError, TypeError, KeyError):
            saved = json.loads(self._resources.folder.read(BACKUP_FILE) or b"")
            return {key: saved[key] for key in ("digest", "hosts", "files")}
        return {}

    def _current_revision(self, files: Mapping[str, str]) -> Revision | None:
        state = self._decode(files, STATE_FILE, codec.decode_state)
        if state is None or not state.current:
            return None
        name = f"revision-{state.current}.json"
        if spec := self._decode(files, name, codec.decode_revision):
            return spec
        raise self._damage_error(f"it lacks {name}")

    def _decode(self, files: Mapping[str, str], name: str, decode: Callable[[Json], T]) -> T | None:
        """Decode one of the backup's files. Return None if the backup does not have it."""
        try:
            return decode(file_format.unpack(files[name].encode())) if name in files else None
        except file_format.NewerFormatError as error:
            raise NewerLedgerError(
                f"{name} in {self._location} has {error}. It was left as it is; upgrade readyup."
            ) from error
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            why = f"{name} lacks {error}" if isinstance(error, KeyError) else f"{name}: {error}"
            raise self._damage_error(why) from error

    def _damage_error(self, why: str) -> DamagedLedgerError:
        return DamagedLedgerError(
            f"The backup of the ledger in {self._location} is damaged ({why}).",
            "Delete that file, and run `readyup deploy`.",
        )

    @property
    def _location(self) -> str:
        return self._resources.folder.where(BACKUP_FILE)
