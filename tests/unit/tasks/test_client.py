"""Tests the kit's client against a real Redis. The test plays the worker."""

import asyncio
import dataclasses
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pydantic
import pytest

import readyup_agent
from readyup_agent import CallError, CallTimeoutError, UnknownTaskError, waiting
from support import wait_for

pytestmark = pytest.mark.usefixtures("as_web")
TRACE = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"


@dataclasses.dataclass
class Question:
    """A typed payload."""

    text: str


@pytest.fixture
def no_polling(monkeypatch):
    """A waiter learns of a change only from the store's message."""
    monkeypatch.setattr(waiting, "_MIN_PAUSE", 600)
    monkeypatch.setattr(waiting, "_MAX_PAUSE", 600)


def wait_until_watched(queue, task_id):
    wait_for(lambda: queue.get(task_id, "watchers"))


def test_a_task_is_submitted_followed_and_found_again(queue, no_polling):
    job = readyup_agent.submit("index", Question("tea"), id="one", traceparent=TRACE)
    assert (job.id, job.state()) == ("web:one", "queued")
    assert readyup_agent.submit("index", {"text": "tea"}, id="one").id == job.id
    assert queue.get(job.id, "payload", "traceparent")[1::2] == ['{"text":"tea"}', TRACE]
    taken, events = queue.worker().take(), job.events(timeout=300)

    with ThreadPoolExecutor() as threads:
        first = threads.submit(next, events)
        wait_until_watched(queue, job.id)
        queue.emit(*taken, 1, '"a"')
        cursor = first.result(30).cursor
        result = threads.submit(job.result, 300)
        queue.emit(*taken, 2, '"b"')
        queue.succeed(*taken, "[1]")
        assert result.result(30) == [1]

    assert [it.data for it in events] == ["b"]
    again = readyup_agent.job("index", job.id)
    assert [it.data for it in again.events(after=str(cursor))] == ["b"]
    assert (again.cancel(), again.result(0)) == ("succeeded", [1])


def test_bad_input_and_a_task_without_a_result_raise_errors_that_say_why(queue):
    job = readyup_agent.submit("index", 1, id="one", traceparent="a client's bad header")
    assert queue.get(job.id, "traceparent") == []
    mistakes = [
        (CallError, "a different payload", lambda: readyup_agent.submit("index", 2, id="one")),
        (CallError, "not JSON", lambda: readyup_agent.submit("index", object())),
        (CallError, "which allows index", lambda: readyup_agent.submit("billing")),
        (ValueError, "not a task id", lambda: readyup_agent.submit("index", id="a:b")),
        (ValueError, "30 days", lambda: readyup_agent.submit("index", delay=-1)),
        (ValueError, "cursor", lambda: job.events(after="-1")),
        (ValueError, "timeout", lambda: job.result(float("nan"))),
        (UnknownTaskError, "no task", lambda: readyup_agent.job("index", "peer:one")),
        (UnknownTaskError, "no task", readyup_agent.job("index", "two").state),
        (UnknownTaskError, "no task", readyup_agent.job("index", "two").result),
        (UnknownTaskError, "no task", lambda: list(readyup_agent.job("index", "two").events())),
        (TimeoutError, "no result in 0.01s", lambda: job.result(0.01)),
        (TimeoutError, "no result in 0.01s", lambda: list(job.events(timeout=0.01))),
    ]
    for kind, text, mistake in mistakes:
        with pytest.raises(kind, match=text):
            mistake()

    assert (job.state(), job.cancel("not needed")) == ("queued", "cancelled")
    assert list(job.events()) == []
    with pytest.raises(CallError, match=r"was cancelled .*: not needed"):
        job.result()


def test_a_reader_goes_on_after_the_store_restarts(server, queue):
    job = readyup_agent.submit("index")
    taken, events = queue.worker().take(), job.events(timeout=60)
    queue.emit(*taken, 1, "1")
    assert next(events).data == 1

    server.kill()
    with pytest.raises(CallTimeoutError, match="cannot reach the store"):
        job.state(timeout=0.05)
    with ThreadPoolExecutor() as threads:
        rest = threads.submit(list, events)
        server.start()
        queue.client.close()
        wait_for(lambda: server.client().info()["loading"] == 0)
        queue.emit(*taken, 2, "2")
        queue.succeed(*taken, "0")

        assert [it.data for it in rest.result()] == [2]


def test_many_async_readers_share_a_few_threads_and_connections(server, queue, no_polling):
    async def follow(job):
        return [it.data async for it in job.events(timeout=300)], await job

    async def main():
        jobs = await asyncio.gather(*(readyup_agent.asubmit("index", n) for n in range(200)))
        readers = asyncio.gather(*map(follow, jobs))
        await asyncio.to_thread(lambda: [wait_until_watched(queue, it.id) for it in jobs])
        assert threading.active_count() - threads_before < 12
        assert server.client().info()["connected_clients"] < 14
        worker = queue.worker()
        for _ in jobs:
            _, id_, token, *_, payload = worker.claim()
            queue.emit(id_, token, 1, payload)
            queue.succeed(id_, token, payload)
        return await asyncio.wait_for(readers, 60)

    threads_before = threading.active_count()
    assert asyncio.run(main()) == [([n], n) for n in range(200)]


def test_cancelling_a_coroutine_cancels_its_call_and_leaves_a_submitted_task(queue):
    async def main():
        job = await readyup_agent.asubmit("index", id="kept")
        events = job.aevents()
        waits = [readyup_agent.acall("index", 1), job.aresult(), anext(events)]
        waits = list(map(asyncio.ensure_future, waits))
        await asyncio.to_thread(wait_for, lambda: queue.load()[0] == 2)
        for wait in waits:
            wait.cancel()
        await asyncio.gather(*waits, return_exceptions=True)

        await asyncio.to_thread(wait_for, lambda: queue.load()[0] == 1)
        queue.emit(*queue.worker().take(), 1, "5")
        assert (await anext(events)).data == 5
        return await job.astate(), await job.acancel()

    assert asyncio.run(main()) == ("running", "cancelling")
    [call] = set(queue.list(9)) - {"web:kept"}
    assert queue.task(call)["reason"] == "its caller gave up waiting"


def test_the_current_opentelemetry_span_is_the_default_trace(queue, monkeypatch):
    context = SimpleNamespace(trace_id=1, span_id=2, trace_flags=1)
    span = SimpleNamespace(get_span_context=lambda: context)
    monkeypatch.setitem(sys.modules, "opentelemetry.trace", SimpleNamespace())
    sys.modules["opentelemetry.trace"].get_current_span = lambda: span

    assert queue.get(readyup_agent.submit("index").id, "traceparent")[1] == (
        f"00-{1:032x}-{2:016x}-01"
    )
    context.trace_id = 0
    assert queue.get(readyup_agent.submit("index").id, "traceparent") == []


def test_a_forked_child_and_its_parent_both_use_the_client(queue, start):
    program = """
import asyncio, os, readyup_agent as kit
assert asyncio.run(kit.acall("index", 0, timeout=60)) == 0
child = os.fork()
for n in range(20):
    assert asyncio.run(kit.acall("index", [child, n], timeout=60)) == [child, n]
    assert kit.submit("index", [child, n]).result(60) == [child, n]
assert not child or os.wait()[1] == 0
"""
    start("echo")

    subprocess.run([sys.executable, "-c", program], check=True, timeout=100)

    assert len(queue.list(999)) == 81


def test_a_coroutine_times_out_while_every_thread_waits_for_the_store(queue):
    answered = threading.Event()
    for _ in range(waiting._THREADS):
        waiting.in_background(answered.wait, 30)

    try:
        with pytest.raises(CallTimeoutError, match="cannot reach the store"):
            asyncio.run(readyup_agent.asubmit("index", {}, id="late", timeout=0.01))
    finally:
        answered.set()

    with pytest.raises(UnknownTaskError):
        asyncio.run(readyup_agent.job("index", "late").astate(timeout=0))


@pytest.mark.parametrize("timeout", [None, "30s", -1])
def test_a_timeout_that_is_not_a_number_of_seconds_is_refused(timeout):
    job = readyup_agent.job("index", "one")
    for wait in (job.result, job.events, job.state):
        with pytest.raises(ValueError, match="is not a number of seconds"):
            wait(timeout=timeout)


def test_a_later_attempt_finds_its_call_whatever_the_order_of_a_models_set():
    model = pydantic.create_model("Filter", years=(set[int], ...), scan=(bytes, b""))
    one, same, other = (model(years=it) for it in ([0, 8], [8, 0], [8]))
    assert one.model_dump_json() != same.model_dump_json()

    ids = [
        readyup_agent.Task("t", 1, "0", awaited=False)._call("index", it)._job.id
        for it in (one, same, other)
    ]

    assert ids[0] == ids[1] != ids[2]
