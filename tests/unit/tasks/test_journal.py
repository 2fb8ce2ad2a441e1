"""Tests the scripts' events, retries, delays and records, alone and beside the released script."""

import json
import random
import re
from importlib import resources
from itertools import pairwise

import pytest

from readyup.supervisor.tasks.record import DETAIL_FIELDS, info_of
from readyup.supervisor.util.masking import Masker
from readyup_agent import protocol
from readyup_agent.events import read_page
from support.queues import Queue, ReleasedQueue
from support.redis_server import shared_server

MIB, HOUR = 2**20, 3600 * 10**6
LARGE = json.dumps("x" * (MIB - 1000))

server = shared_server(pytest.mark.long)


@pytest.fixture
def queue(server, name):
    created = Queue(server.url, name)
    yield created
    created.client.call("FLUSHALL")
    created.client.close()


@pytest.fixture
def released(server, name, released_kit):
    return ReleasedQueue(server.url, name)


def details(queue, task_id, masker=None):
    fields = {"history": ""} | protocol.record(queue.get(task_id, *DETAIL_FIELDS))
    return info_of(task_id, "index", fields, masker or Masker())


def test_a_reader_resumes_sees_each_attempt_begin_and_gets_no_event_twice(queue):
    queue.add("t")
    first = queue.worker().take()
    assert queue.read("t") == []
    queue.emit(*first, 1, "1", "2")
    queue.emit(*first, 2, "2", "null")
    queue.emit(*first, 1, "1")

    second = queue.worker().take()

    assert queue.emit(*first, 4, '"late"') == queue.log(*first, 1, "a late") == ["lost"]
    assert queue.read("t", 2) == [("data", None, 1), ("attempt", None, 2)]
    queue.emit(*second, 1, "not JSON")
    assert not read_page(queue.events("t", 0), 0).is_last
    queue.succeed(*second, "0")
    assert queue.emit(*second, 2, '"after the result"') == ["lost"]
    page = read_page(queue.events("t", 3), 3)
    assert [(it.kind, it.data, it.cursor) for it in page.events] == [
        ("attempt", None, 4),
        ("data", "not JSON", 5),
    ]
    assert page.is_last
    with pytest.raises(ValueError, match="last event, which is 5"):
        queue.read("t", 6)


@pytest.mark.parametrize("seed", range(3))
def test_what_a_reader_gets_between_faults_is_what_a_later_reader_gets(queue, seed):
    dice, seen, expected = random.Random(seed), [], []
    queue.add("t")
    taken, number = queue.worker(max_attempts=999).take(), 0
    for step in range(150):
        action = dice.choice(["emit", "emit", "repeat", "read", "restart"])
        if action == "restart":
            lost, taken, number = taken, queue.worker(max_attempts=999).take(), 0
            queue.emit(*lost, 999, "-1")
        elif action == "read":
            seen += queue.read("t", len(seen))
        elif action == "repeat" and number:
            queue.emit(*taken, dice.randint(1, number), "-1")
        else:
            number += 1
            queue.emit(*taken, number, step)
            expected.append(step)

    events = queue.read("t")
    assert seen + queue.read("t", len(seen)) == events
    assert [data for kind, data, _ in events if kind == "data"] == expected
    for before, after in pairwise(events):
        assert (after[0] == "attempt") == (after[2] != before[2])


def test_a_task_keeps_its_newest_events_and_a_reader_learns_how_many_are_gone(queue):
    for task_id in ("many", "large"):
        queue.add(task_id)
    worker = queue.worker(concurrency=2)
    many, large = worker.take(), worker.take()

    for first in range(1, 102_000, 1000):
        queue.emit(*many, first, *range(first, first + 1000))
    for number in range(1, 21):
        queue.emit(*large, number, LARGE)

    events = read_page(queue.events("many", 5), 5).events
    assert [(it.kind, it.data, it.cursor) for it in events[:2]] == [
        ("dropped", 1995, 2000),
        ("data", 2001, 2001),
    ]
    assert [it[:2] for it in queue.read("large")[:1]] == [("dropped", 4)]
    assert queue.emit(*large, 21, "1" * (MIB + 1)) == ["large", MIB]
    queue.emit(*large, 25, "25")
    assert queue.read("large", 20) == [("dropped", 4, 1), ("data", 25, 1)]


@pytest.mark.parametrize(("maxmemory", "kept"), [(0, 64), (48 * MIB, 3)])
def test_events_cannot_fill_the_store_or_displace_a_result(queue, request, maxmemory, kept):
    request.addfinalizer(lambda: queue.client.call("CONFIG", "SET", "maxmemory", 0))
    queue.client.call("CONFIG", "SET", "maxmemory", maxmemory)
    worker, ids = queue.worker(), [f"t{number}" for number in range(35)]
    for task_id in ids:
        queue.add(task_id)
        taken = worker.take()
        assert [queue.emit(*taken, number, LARGE) for number in (1, 2)] == [["ok"]] * 2
        queue.succeed(*taken, "1")

    lists = [f"{queue.name}:lane::events:task:{it}" for it in ids]
    assert kept - 2 < sum(queue.client.call("LLEN", it) for it in lists) <= kept
    assert queue.read("t0") == [("dropped", 2, 1)]
    assert [it[0] for it in queue.read(ids[-1])] == ["data", "data"]
    assert [queue.result(it) for it in ids] == [1] * 35
    assert 0 < queue.client.call("PTTL", lists[-1]) <= 24 * 3600 * 1000


def test_a_task_does_not_get_the_events_of_an_earlier_one_with_its_id(queue):
    worker = queue.worker()
    for text in ("1", "2"):
        queue.add("t")
        assert queue.read("t") == []
        taken = worker.take()
        queue.emit(*taken, 1, text)
        queue.succeed(*taken, "0")
        assert queue.read("t") == [("data", int(text), 1)]
        queue.client.call("ZADD", f"{queue.name}:lane::ended", 1, "t")
        queue.load()


def test_both_scripts_serve_each_others_tasks(queue, released):
    queue.enqueue("later", "0", protocol.enqueue_options(600, None))
    queue.enqueue("t", '{"q":1}', protocol.enqueue_options(0, "00-ab", "1 parent"))
    queue.watch("t", "ab")
    taken = queue.worker().take()
    queue.emit(*taken, 1, "1")
    queue.fail(*taken, "a 429", 0)

    old = released.worker("old")
    reply = old.claim()
    assert (len(reply), reply[3], reply[5]) == (6, "2", '{"q":1}')
    released.reject("t", reply[2], "no")
    assert queue.read("t") == [("data", 1, 1), ("attempt", None, 2)]
    assert queue.retry("t", "r") == ["accepted"]
    released.succeed(*old.take(), "7")
    assert (queue.result("t"), released.result("t")) == (7, 7)
    assert old.claim()[0] == "idle", "the delay holds for it too"
    released.add("old", q=2)
    assert queue.worker().claim()[5:] == ['{"q": 2}']


def test_a_delay_a_chosen_wait_and_the_back_off_hold_a_task_back(queue):
    def pause():
        word, milliseconds = worker.claim()
        assert word == "idle"
        return milliseconds / 1000

    worker = queue.worker(backoff=1000, max_backoff=1200, max_attempts=9)
    queue.enqueue("delayed", "1", protocol.enqueue_options(9000, None))
    assert 8900 < pause() <= 9000
    assert (queue.load()[0], queue.load(60_000)[0]) == (1, 0)
    assert details(queue, "delayed").due > details(queue, "delayed").submitted

    queue.add("chosen")
    queue.fail(*worker.take(), "a 429", 5_000_000)
    assert 4900 < pause() <= 5000
    queue.add("capped")
    for _ in range(5):
        queue.fail(*worker.take(), "at once", 0)
    queue.fail(*worker.take(), "sixth")
    assert 590 < pause() <= 1200
    queue.cancel("capped", "")
    queue.add("first")
    queue.fail(*worker.take(), "first")
    assert 490 < pause() <= 1000


def test_a_retry_gives_a_task_all_its_attempts_again_and_its_history_stays(queue):
    queue.add("t", key="hunter2-hunter2\n")
    worker = queue.worker(max_attempts=1)
    queue.release(*worker.take())
    taken = worker.take()
    assert queue.retry("t", "early") == ["running"]
    queue.fail(*taken, "ValueError: hunter2-hunter2\ntraceback")

    assert queue.retry("t", "r") == ["accepted"]
    queue.reject(*worker.take(), "again")
    assert (queue.retry("t", "r"), queue.state("t")) == (["accepted"], ("failed", 1))
    queue.retry("t", "another")
    queue.succeed(*worker.take(), "1")

    masker = Masker()
    masker.learn(["hunter2-hunter2\n"])
    task = details(queue, "t", masker)
    outcomes = [it["outcome"] for it in task.history]
    assert outcomes == [
        "interrupted",
        "failed",
        "failed",
        "succeeded",
    ]
    assert list(task.payload) == ["key"]
    assert "hunter2" not in json.dumps(task.to_json())
    assert (queue.retry("t", "late"), queue.retry("none", "r")) == (["succeeded"], ["unknown"])
    assert queue.client.call("HMGET", f"{queue.name}:lane::bytes", "open", "ended") == [b"0", b"1"]


def test_the_payloads_of_succeeded_tasks_share_a_limit(queue):
    worker = queue.worker()
    for number in range(66):
        queue.submit(f"t{number}", LARGE if number else "5")
        queue.succeed(*worker.take(), "1")

    assert [len(queue.get(it, "payload")) for it in ("t0", "t1", "t2")] == [2, 0, 2]
    assert queue.result("t1") == 1


@pytest.mark.parametrize("submitter", ["queue", "released"])
def test_a_queued_task_runs_after_the_clock_has_stepped_back(queue, request, submitter):
    lane, is_current = f"{queue.name}:lane::", submitter == "queue"
    if is_current:
        queue.enqueue("delayed", "1", protocol.enqueue_options(600, None))
    for task_id in "ab":
        request.getfixturevalue(submitter).add(task_id)
    # Move all that is stored an hour ahead.
    for task_id in protocol.decoded(queue.client.call("ZRANGE", f"{lane}queue", 0, -1)):
        queue.client.call("ZINCRBY", f"{lane}queue", HOUR, task_id)
        queue.client.call("HINCRBY", f"{lane}task:{task_id}", "order", HOUR)
    if is_current:
        queue.client.call("HINCRBY", f"{lane}clock", "queued", HOUR)
        queue.add("c")
    worker = queue.worker(concurrency=9)

    assert queue.load(60_000)[0] > 0
    queue.release(*worker.claim()[1:3])
    assert {worker.claim()[1] for _ in range(2 + is_current)} == set("abc"[: 2 + is_current])
    assert not is_current or 590_000 < worker.claim()[1] <= 600_000


def test_a_claim_runs_as_many_commands_with_300_tasks_held_as_with_one(server, queue):
    def commands(worker):
        with server.client() as client:
            client.config_resetstat()
            word = worker.claim()[0]
            stats = client.info("commandstats").items()
        return word, sum(it["calls"] for name, it in stats if "config" not in name)

    for number in range(310):
        queue.add(f"t{number}")
    few, many = queue.worker("few", concurrency=2), queue.worker("many", concurrency=301)
    for worker in [few, *[many] * 300]:
        worker.take()

    for answer in ("task", "busy"):
        cost = commands(few)
        assert (cost, cost[0]) == (commands(many), answer)


def test_both_scripts_wake_watchers_with_the_same_function():
    scripts = (resources.files("readyup_agent") / it for it in ("tasks.lua", "events.lua"))
    pattern = re.compile(r"^local function notify\(.*?^end$", re.MULTILINE | re.DOTALL)

    [in_tasks], [in_events] = (pattern.findall(it.read_text()) for it in scripts)

    assert in_tasks == in_events
