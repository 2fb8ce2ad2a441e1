"""Tests that a group of threads names them, joins them and passes their errors on."""

import threading

import pytest

from readyup.supervisor.util.workers import Workers


def test_threads_are_named_and_joined():
    workers, names, go = Workers("probe"), [], threading.Event()
    workers.spawn("api", lambda: go.wait(60) and names.append(threading.current_thread().name))

    assert not workers.join(0)
    go.set()
    assert workers.join(60)
    assert names == ["probe api"]


def test_an_error_is_logged_and_raised_once_in_the_owner(caplog):
    workers = Workers("probe")
    workers.spawn("api", int, "x")
    workers.join(60)

    with pytest.raises(ValueError, match="invalid literal"):
        workers.check()
    workers.check()
    assert "The thread 'probe api' failed." in caplog.text


def test_an_owner_with_a_handler_gets_the_error_there():
    errors = []
    workers = Workers("log", errors.append)
    workers.spawn("api", int, "x")
    workers.join(60)

    workers.check()
    assert [type(it) for it in errors] == [ValueError]
