"""Tests of what an installed daemon shares with commands: the lock, the ledger and the store."""

from types import SimpleNamespace

import pytest

from readyup.providers.docker.daemon.site import Installation
from readyup.providers.ssh.daemon.backend import open_backend
from readyup.providers.ssh.daemon.copies import ReadOnlyCopies
from readyup.providers.ssh.hosts.naming import HOSTS_FILE, HostList
from readyup.supervisor.backend.context import Context
from readyup.supervisor.daemon.installed import check_installation
from readyup.supervisor.errors import ConfigError, NotWrittenError, UnavailableError
from readyup.supervisor.model.records import LedgerState
from readyup.supervisor.state.ledger import Ledger
from readyup.supervisor.state.lock import LOCK
from readyup.supervisor.state.storage import LocalStorage
from readyup.supervisor.store.client import StoreClient


def test_the_check_fails_unless_it_sees_the_lock_that_the_command_holds(tmp_path):
    storage = LocalStorage(tmp_path)
    context = Context("shop", SimpleNamespace(find=lambda labels: []), Ledger(storage))
    lock = storage.lock(LOCK)

    with pytest.raises(ConfigError, match="does not support file locks"):
        check_installation(context)
    assert lock.take("readyup install")
    check_installation(context)
    lock.release()


@pytest.mark.parametrize(
    ("hosts", "may_write"),
    [
        (HostList(["a"], []), True),
        (HostList(["a", "b"], ["b"]), True),
        (HostList(["a", "b"], []), False),
        (None, False),
    ],
)
def test_it_changes_the_state_only_if_it_knows_that_its_host_is_alone(tmp_path, hosts, may_write):
    backend = open_backend(Installation("a", str(tmp_path)).encode())
    ledger = Ledger(backend.state("shop"))
    if hosts:
        (tmp_path / HOSTS_FILE).write_bytes(hosts.encode())

    if may_write:
        ledger.save(LedgerState())
    else:
        with pytest.raises(NotWrittenError):
            ledger.save(LedgerState())
    ledger.save_daemon_notes({"revision": 1})

    assert ledger.load().counter == int(may_write)
    assert ledger.daemon_notes() == {"revision": 1}


def test_the_record_of_a_daemon_is_kept_and_can_be_cleared(tmp_path):
    ledger = Ledger(LocalStorage(tmp_path))
    ledger.save(LedgerState(daemon=[]))
    installed = ledger.load()

    ledger.save(LedgerState(stored=installed.stored))

    assert (installed.daemon, ledger.load().daemon) == ([], None)


def test_it_deletes_read_only_copies_and_lists_no_writable_one(tmp_path):
    secret, data = f"files/{'a' * 20}", f"data/{'b' * 20}"
    for name in (secret, f"{secret}.partial", data):
        (tmp_path / name / "it").mkdir(parents=True)
        (tmp_path / name / "it/outside").symlink_to(tmp_path / data)
        (tmp_path / name / "it").chmod(0o555)
    copies = ReadOnlyCopies(str(tmp_path))
    assert [(it.kind, it.name) for it in copies.present()] == [("copy", secret)]

    copies.remove(secret)
    copies.remove(secret)

    assert list((tmp_path / "files").iterdir()) == []
    assert (tmp_path / data / "it/outside").is_symlink()


@pytest.mark.parametrize(
    ("unreachable", "message"),
    [({}, "is not running$"), ({"b": "timed out"}, "is not running on any reachable host$")],
)
def test_a_store_that_is_not_found_may_be_on_a_host_that_does_not_answer(unreachable, message):
    store = StoreClient(SimpleNamespace(unreachable_hosts=lambda: unreachable))

    with pytest.raises(UnavailableError, match=message):
        store.ping()
