"""Tests what a handler emits, prints and raises, with the kit's worker and a real Redis."""

import json
import re
import threading

import pytest

from readyup_agent import protocol
from support import wait_for
from support.queues import Queue
from support.relay import Relay

TRACE = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
CALLS = {"service": "gateway", "env": {"READYUP_CALLS": "index"}}


@pytest.mark.parametrize(
    ("source", "result"),
    [
        ("def handle(p, task):\n for n in range(3000): task.emit(n)\n return 1", 1),
        ("def handle(p):\n yield from range(3000)\n return 1", 1),
        ("async def handle(p):\n for n in range(3000): yield n", None),
        (
            "import asyncio\nasync def handle(p, task):\n task.emit(0); await task.emit(1)\n"
            " await asyncio.to_thread(lambda: [task.emit(n) for n in range(2, 3000)])",
            None,
        ),
    ],
    ids=["emit", "generator", "async generator", "async emit"],
)
def test_all_events_are_stored_in_order_before_the_result(queue, start, source, result):
    queue.add("t")
    start(source=source)

    assert queue.result("t") == result
    assert queue.read("t") == [("data", number, 1) for number in range(3000)]


def test_events_outlast_a_crash_and_a_cancelled_generator_is_closed(queue, start):
    source = """
import os, time
def handle(payload, task):
    try:
        yield "before"
        task.attempt > 1 or os._exit(3)
        while True: yield time.sleep(0.05)
    finally:
        print("closed")
"""
    queue.add("t")
    start(source=source, backoff=0)
    wait_for(lambda: len(queue.read("t")) > 3)

    queue.cancel("t", "")

    queue.until("t", "cancelled")
    begun = [("data", "before", 1), ("attempt", None, 2), ("data", "before", 2)]
    assert queue.read("t")[:3] == begun
    assert queue.printed("t") == ["closed"]


def test_emit_waits_for_a_stalled_store_while_the_lease_is_renewed(server, queue, start):
    source = """
def handle(payload, task):
    for number in range(120):
        task.emit([number, "x" * 100_000])
        print("emitted", number)
"""
    flowing, renewals = threading.Event(), []

    def stall_events(data):
        renewals.extend(re.findall(b"renew_all", data))
        if b"\r\nemit\r\n" in data:
            flowing.wait(120)

    with Relay(server.port, stall_events) as relay:
        queue.add("t")
        url = f"redis://127.0.0.1:{relay.port}/0"
        worker = start(source=source, lease=2, env={"READYUP_STORE_URL": url})
        worker.wait_for_line("emitted 35")
        before = len(renewals)
        wait_for(lambda: len(renewals) > before + 2)
        assert "emitted 60" not in worker.so_far().stdout
        flowing.set()

        queue.result("t")
    assert [data[0] for _, data, _ in queue.read("t")] == list(range(120))


def test_a_result_stands_when_the_store_refuses_its_events(queue, start):
    queue.client.call("SET", f"{queue.name}:lane::events:sizes", "of the wrong type")
    queue.add("t", emit=[1], echo=2)
    worker = start()

    assert queue.result("t")["echo"] == 2
    assert "refused the events or log lines of task t" in worker.so_far().stderr


@pytest.mark.parametrize("kind", ["", "async "])
def test_each_task_has_its_own_lines_when_several_run_at_once(queue, start, kind):
    source = f"""
import asyncio, logging, sys, threading
logging.basicConfig(format="%(message)s")
together = threading.Barrier(3)
def work(name):
    for step in range(2):
        print(name, end=" ")
        together.wait(60)
        print(step)
    logging.error("logged %s", name)
    sys.stdout.write("10%\\r100%")
    raise KeyError(name)
{kind}def handle(payload, task):
    {"await asyncio.get_running_loop().run_in_executor(None, work, task.id)" if kind else "work(task.id)"}
"""  # noqa: E501
    for task_id in "abc":
        queue.add(task_id)
    worker = start(source=source, concurrency=3, max_attempts=1)

    for it in "abc":
        queue.until(it, "failed")
        lines = queue.printed(it)
        assert lines[:3] == [f"{it} 0", f"{it} 1", f"logged {it}"]
        assert lines[-2:] == [f"KeyError: '{it}'", "[…]100%"]
    assert "logged a" in worker.so_far().stderr


def test_a_flood_of_output_keeps_the_last_lines(queue, start):
    queue.add("t")
    start(source="def handle(p):\n for n in range(5000): print(n)\n print('x' * 9000)")

    queue.result("t")

    *numbers, last = queue.printed("t")
    assert numbers == [str(number) for number in range(4001, 5000)]
    assert (len(last), last[-3:]) == (2000, "[…]")


def test_typed_values_pass_in_and_out_and_a_handler_controls_its_attempts(queue, start):
    source = """
import dataclasses, datetime, pydantic
from readyup_agent import Reject, Retry
class Question(pydantic.BaseModel):
    code: str
    at: datetime.date = datetime.date(2026, 3, 2)
@dataclasses.dataclass
class Answer:
    question: Question
def throw(error): raise error
def handle(payload: Question, task):
    task.emit(payload.at)
    eval(payload.code)
    return Answer(payload)
"""
    failures = {
        "throw(Reject('no such user'))": ("no such user", 1),
        "throw(Retry(after=0))": ("Retry: the handler asked for another attempt after 0s", 3),
        "task.emit(object())": ("the event is not JSON", 1),
    }
    queue.add("good", code="1")
    queue.add("invalid", code="1", at="soon")
    queue.add("slow", code="throw(Retry(after='900', reason='a 429'))")
    for code in failures:
        queue.add(code, code=code)
    start(source=source, backoff=600)

    assert queue.result("good") == {"question": {"code": "1", "at": "2026-03-02"}}
    assert queue.read("good") == [("data", "2026-03-02", 1)]
    assert "payload.at" in queue.until("invalid", "failed")["error"]
    assert queue.state("invalid") == ("failed", 1)
    for code, (error, attempts) in failures.items():
        assert queue.until(code, "failed")["error"].startswith(error)
        assert queue.state(code) == ("failed", attempts)
    assert (queue.state("slow"), queue.task("slow")["error"]) == (("queued", 1), "Retry: a 429")
    assert 800_000 < queue.worker("other").claim()[1] <= 900_000


def test_a_call_passes_the_trace_on_from_a_thread_and_is_cancelled_with_its_coroutine(
    server, queue, start
):
    source = """
import asyncio, readyup_agent
async def handle(payload, task):
    traces = [await asyncio.to_thread(task.call, "index", 1), await readyup_agent.acall("index", 2)]
    waiting = task.call("index", "slow")
    if task.attempt == 1:
        await readyup_agent.acall("index", "a later one")
        await asyncio.wait_for(waiting, 0.01)
    return [*traces, await waiting]
slow = [600, 0]
async def callee(payload, task):
    while payload == "a later one" and len(slow) == 2:
        await asyncio.sleep(0.01)
    await asyncio.sleep(slow.pop(0) if payload == "slow" else 0)
    return task.traceparent
"""
    gateway = Queue(server.url, "shop", "gateway")
    gateway.enqueue("t", "0", protocol.enqueue_options(0, TRACE))
    start("callee", source=source, concurrency=2)
    start("handle", module="own", backoff=0, **CALLS)

    assert gateway.result("t") == [TRACE] * 3
    parent = protocol.parent_reference("t", gateway.get("t", "order")[1])
    calls = [queue.get(it, "payload", "history") for it in queue.calls("gateway", parent, 99)]
    assert sorted(it[1] for it in calls) == ['"a later one"', '"slow"', "1", "2", "2"]
    assert [json.loads(it[3])[4] for it in calls if it[2:]] == ["cancelled"]


def test_a_retried_task_repeats_its_failed_call_and_not_its_successful_one(
    server, queue, start, tmp_path
):
    source = """
import os
def caller(payload, task): return [task.call("index", it) for it in (".", "fixed")]
def handle(path): print("began", path); return bool(os.stat(path))
"""
    gateway = Queue(server.url, "shop", "gateway")
    gateway.add("t")
    index = start(source=source, max_attempts=1)
    start("caller", module="own", **CALLS)
    gateway.until("t", "failed")
    (tmp_path / "fixed").touch()

    gateway.retry("t", "r")

    assert gateway.result("t") == [True, True]
    assert re.findall("began (.*)", index.so_far().stdout) == [".", "fixed", "fixed"]


def test_a_worker_that_takes_a_large_backlog_renews_its_leases_between_claims(server, queue, start):
    requests = []

    def slow_link(data):
        requests.extend(re.findall(rb"\r\n(claim|renew_all)\r\n", data))
        threading.Event().wait(0.005)

    for number in range(200):
        queue.add(f"t{number}", gate="never")
    with Relay(server.port, slow_link) as relay:
        url = f"redis://127.0.0.1:{relay.port}/0"
        start("awaited", concurrency=200, lease=600, env={"READYUP_STORE_URL": url})
        wait_for(lambda: queue.load()[1] == 200)

    # At 5 ms each, no more than 100 claims fit between two rounds of renewals.
    longest = max(run.count(b"claim") for run in b" ".join(requests).split(b"renew_all"))
    assert 0 < longest <= 110


@pytest.mark.parametrize("old", ["gateway", "index"])
def test_a_worker_with_the_released_kit_calls_and_is_called(
    server, queue, start, released_kit, old
):
    def kit(service):
        return released_kit if service == old else {}

    gateway = Queue(server.url, "shop", "gateway")
    gateway.enqueue("t", '{"call":["index",{"echo":7}]}', protocol.enqueue_options(0, TRACE))
    workers = {
        "gateway": start(service="gateway", env={"READYUP_CALLS": "index"} | kit("gateway")),
        "index": start(env=kit("index")),
    }

    assert gateway.result("t")["called"]["echo"] == 7
    # Only the current kit records a task's lines.
    assert bool(gateway.printed("t")) == (old == "index")
    [call] = queue.list(9)
    assert bool(queue.printed(call)) == (old == "gateway")
    assert all("began" in it.so_far().stdout for it in workers.values())


def test_an_error_in_a_task_group_decides_the_next_attempt_as_it_would_alone(queue, start):
    source = """
import asyncio
from readyup_agent import CallError, Reject, Retry
async def throw(error): raise error
async def handle(payload):
    async with asyncio.TaskGroup() as group:
        for error in eval(payload["errors"]): group.create_task(throw(error))
"""
    queue.add("slow", errors="Retry(0), Retry(900, 'a 429'), KeyError()")
    queue.add("rejected", errors="Retry(0), ExceptionGroup('inner', [Reject('no such user')])")
    queue.add("called", errors="[CallError('index failed')]")
    queue.add("other", errors="[KeyError()]")
    start(source=source, backoff=0)

    assert queue.until("other", "failed")["error"].startswith("ExceptionGroup")
    states = [queue.state(it) for it in ("slow", "rejected", "called", "other")]
    assert states == [("queued", 1), ("failed", 1), ("failed", 1), ("failed", 3)]
    errors = [queue.task(it)["error"].partition("\n")[0] for it in ("slow", "rejected", "called")]
    assert errors == ["Retry: a 429", "no such user", "CallError: index failed"]
