"""Tests what a probe function's results mean, and what the ledger gets of it."""

import functools
import json
import sys
import threading

import pytest

import readyup
from readyup import probe_functions
from readyup.probe_functions import as_probe
from readyup.probe_objects import file_form, with_probes
from readyup.supervisor import compose
from readyup.supervisor.compose.to_spec import spec_of
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.probes import probes_of


def new_target():
    return readyup.Target(Replica("id", "shop-api-1", "api", 1), None, None)


async def async_false(replica):
    return False


async def async_true(replica):
    return replica.name == "shop-api-1"


def yields(replica):
    yield True


@pytest.mark.parametrize(
    ("function", "ok", "detail"),
    [
        (lambda it: it.slot == 1, True, ""),
        (lambda it: [], False, "<lambda> returned false"),
        (lambda it: None, False, "returned None"),
        (lambda it: 1 / 0, False, "raised ZeroDivisionError: division by zero (test_functions.py:"),
        (lambda it: sys.exit(0), False, "raised SystemExit"),
        (lambda it: pytest.fail("no"), False, "raised Failed: no"),
        (lambda it: readyup.Completed(0), True, ""),
        (lambda it: readyup.Completed(2), False, "exited with code 2"),
        (lambda it: readyup.Result(False, "no table"), False, "no table"),
        (lambda it: yields(it), False, "returned a generator"),
        (async_true, True, ""),
        (async_false, False, "async_false returned false"),
        (lambda it: async_false(it), False, "returned false"),
    ],
)
def test_only_a_true_result_passes(function, ok, detail):
    result = as_probe(function).check(new_target())

    assert result.ok is ok
    assert detail in result.detail


def test_a_call_that_hangs_fails_with_the_last_exception_and_is_not_repeated(monkeypatch):
    calls, release, target = [], threading.Event(), new_target()

    def check(replica):
        calls.append(replica)
        if len(calls) == 1:
            raise OSError("refused")
        return release.wait(60)

    probe = as_probe(check)
    probe.check(target)
    with monkeypatch.context() as patch:
        patch.setattr(probe_functions, "CALL_TIMEOUT", 0.01)
        results = [probe.check(target) for _ in range(3)]
    release.set()

    assert [it.ok for it in results] == [False] * 3
    assert "check has not returned in 0.01s; earlier, it raised OSError: ref" in results[2].detail
    assert (probe.check(target).ok, len(calls)) == (True, 2)


class AsyncProbe(readyup.Probe):
    """A probe whose `check` gives a coroutine, which is always true."""

    async def check(self, target):
        return False


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (yields, "is a generator"),
        (lambda: True, "one argument"),
        (AsyncProbe(), "is async"),
        (3, "int"),
    ],
)
def test_what_cannot_be_a_probe_is_refused(given, message):
    with pytest.raises(readyup.ConfigError, match=message):
        as_probe(given)


class OwnHttp(readyup.Http):
    """A user's own probe class, which cannot be written in a file."""


def read(ready, given=None):
    functions = {}
    data = file_form({"services": {"api": {"image": "x", "ready": ready}}}, functions)
    document = with_probes(compose.read_mapping(data), given or {}, functions)
    return spec_of(document).services["api"], functions


def test_the_ledger_gets_a_name_that_is_the_same_in_every_run():
    own = OwnHttp(80)
    service, functions = read([readyup.Tcp(1), functools.partial(async_true), own])

    assert json.loads(json.dumps(service.probes)) == [
        {"kind": "tcp", "port": 1},
        {"kind": "function", "name": "async_true", "key": "api/1"},
        {"kind": "function", "name": "OwnHttp", "key": "api/2", "port": 80},
    ]
    assert probes_of(service, functions)[2] is own
    elsewhere = probes_of(service)[1].check(new_target())
    assert (elsewhere.ok, elsewhere.detail.partition(":")[0]) == (None, "unverified")


def test_the_argument_replaces_the_probes_of_the_project():
    service, functions = read(async_false, {"api": async_true})

    assert [str(it) for it in probes_of(service, functions)] == ["function async_true"]
    with pytest.raises(readyup.ConfigError, match="Did you mean api"):
        read("running", {"apy": async_true})
    with pytest.raises(readyup.ConfigError, match=r"^probes\.api\.ready.*port"):
        read("running", {"api": readyup.Http(0)})
