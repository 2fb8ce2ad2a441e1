"""Tests the task queue's Lua script, on Redis and on Valkey."""

import json
import random
from pathlib import Path

import pytest

from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.settings import ServiceSettings
from readyup.supervisor.model.spec import Service
from readyup.supervisor.store.config import key_prefix, task_rights, user_rules, with_store
from readyup.supervisor.tasks.record import info_of
from readyup.supervisor.util.masking import Masker
from readyup_agent import protocol
from readyup_agent.resp import RefusedError
from support import wait_for
from support.queues import SETTINGS, Queue
from support.redis_server import RedisServer, shared_server

SHORT_TIMEOUT = 0.05

server = shared_server()


@pytest.fixture
def queue(server, name):
    with server.client() as client:
        # Leases do not expire during a grace period after the store starts.
        wait_for(lambda: client.info()["uptime_in_seconds"] >= 2)
    created = Queue(server.url, name)
    yield created
    created.client.close()


def test_one_id_makes_one_task_however_often_an_operation_is_repeated(queue, server, name):
    assert [queue.submit("t", "1")[0] for _ in range(2)] == ["accepted", "exists"]
    assert queue.submit("t", "2") == ["differs"]
    assert Queue(server.url, name, "other").submit("t", "1", queue.name)[0] == "elsewhere"
    worker = queue.worker()

    first = worker.claim(1)
    assert worker.claim(1) == first
    assert [queue.succeed("t", first[2], result) for result in ("10", "20")] == [["ok"]] * 2

    assert queue.submit("t", "1") == ["exists"]
    assert (queue.state("t"), queue.result("t")) == (("succeeded", 1), 10)
    queue.add("next")
    assert worker.claim(1) == ["stale"], "a claim that the network delayed takes nothing"


def test_tasks_are_served_in_order_across_callers_within_the_concurrency(queue):
    ids = ["z", "gateway:y", "x", "other:w", "gateway:v"]
    for task_id in ids:
        queue.add(task_id)
    worker = queue.worker(concurrency=4)

    taken = [worker.take() for _ in range(4)]

    assert [task_id for task_id, _ in taken] == ids[:4]
    assert worker.claim() == ["busy"]
    queue.succeed(*taken[0], "null")
    assert worker.take()[0] == ids[4]


def test_registering_again_succeeds_and_requeues_at_once(queue):
    queue.add("t")
    before = queue.worker()
    _, token = before.take()

    after = queue.worker()

    assert (after.registration, queue.state("t")) == (["ok"], ("queued", 1))
    assert before.claim() == ["unregistered"]
    assert queue.bury("a", before.session, "a late verdict on the old run") == 0
    _, second = after.take()
    assert queue.succeed("t", token, '"old"') == queue.renew("t", token) == ["lost"]
    assert queue.succeed("t", second, '"new"') == ["ok"]
    assert queue.result("t") == "new"


@pytest.mark.parametrize("by", ["claim", "show", "load"])
def test_any_claim_or_read_requeues_a_task_whose_lease_has_expired(queue, by):
    queue.add("t")
    queue.worker(lease=SHORT_TIMEOUT).take()
    other = queue.worker("b")
    reap = {"claim": other.claim, "show": lambda: queue.show("t"), "load": queue.load}[by]

    def reaped():
        reap()
        return protocol.record(queue.peek("t")).get("error")

    assert wait_for(reaped) == "its owner a was lost: its lease ran out"


def test_a_cancelled_task_frees_its_slot_when_its_lease_expires_and_ends_when_its_owner_dies(queue):
    queue.add("t")
    queue.add("next")
    worker = queue.worker(lease=SHORT_TIMEOUT)
    worker.take()

    queue.cancel("t", "not needed")
    wait_for(lambda: queue.load()[1] == 0)

    assert queue.task("t")["state"] == "cancelling", "an unresponsive owner may still be working"
    assert queue.load()[2] == [["a", worker.session, 0]]
    queue.succeed(*worker.take(), "1")
    assert queue.bury("a", worker.session, "it is gone") == 1
    task = queue.task("t")
    assert (task["state"], task["reason"]) == ("cancelled", "not needed")
    assert task["note"] == "its owner a was lost: it is gone"
    assert queue.load() == [0, 0, []]


def test_cancelling_ends_a_waiting_task_and_does_not_change_a_finished_one(queue):
    queue.add("done")
    queue.succeed(*queue.worker().take(), "1")
    queue.add("waiting")

    for task_id in ("done", "waiting", "unknown"):
        for reason in ("first", "second"):
            queue.cancel(task_id, reason)

    assert queue.task("done").keys().isdisjoint({"reason", "error"})
    assert (queue.state("waiting"), queue.task("waiting")["reason"]) == (("cancelled", 0), "first")
    assert (queue.task("unknown"), queue.worker().claim()) == ({}, ["idle", -1])


def test_failures_back_off_and_the_last_one_is_kept(queue):
    queue.add("t")
    worker = queue.worker(max_attempts=2)

    queue.fail(*worker.take(), "first")
    word, pause = worker.claim()
    assert (word, queue.task("t")["error"]) == ("idle", "first")
    assert 0 < pause <= 1000
    queue.fail(*worker.take(), "second" + "x" * 20_000)

    assert queue.state("t") == ("failed", 2)
    assert queue.task("t")["error"] == "second".ljust(16 * 1024 - 5, "x") + "[…]"


def test_an_attempt_that_was_told_of_its_timeout_cannot_succeed(queue):
    queue.add("t")
    taken = queue.worker(timeout=SHORT_TIMEOUT, max_attempts=1).take()

    wait_for(lambda: queue.renew(*taken) == ["timeout"])
    queue.succeed(*taken, '"half done"')

    task = queue.task("t")
    assert (task["state"], task["error"]) == ("failed", "it timed out after 0.05s")


def test_an_interruption_does_not_count_as_an_attempt_and_keeps_the_place_in_the_queue(queue):
    queue.add("t")
    queue.add("later")
    worker = queue.worker(max_attempts=1)

    queue.release(*worker.take())
    assert worker.take()[0] == "t"
    queue.excuse("a", 1000)
    queue.vacate("a", "stopped")
    assert queue.state("t") == ("queued", 0)

    # The `excuse` operation applied only to that run of the worker.
    assert queue.worker(max_attempts=1).take()[0] == "t"
    queue.vacate("a", "crashed")
    assert queue.state("t") == ("failed", 1)


def test_a_draining_worker_gets_no_new_task_and_is_told_when_its_time_is_up(queue):
    queue.add("t")
    queue.add("next")
    worker = queue.worker(concurrency=2)
    taken = worker.take()

    assert [queue.drain("a", within) for within in (50, 10**9)] == [1, 1]

    assert worker.claim() == ["leave"]
    wait_for(lambda: queue.renew(*taken) == ["leave"])
    assert queue.drain("never-registered", 50) == 0


def test_an_ephemeral_replica_gets_one_task_even_if_its_container_restarts(queue):
    queue.add("t")
    queue.add("next")
    assert queue.worker(ephemeral=True).registration == ["ok"]
    worker = queue.worker(ephemeral=True)

    queue.succeed(*worker.take(), "1")

    assert worker.claim() == ["leave"]
    again = queue.worker(ephemeral=True)
    assert (again.registration, again.claim()) == (["spent"], ["leave"])


def test_the_limits_on_payload_result_backlog_and_retention_are_enforced(queue):
    max_bytes, lane = protocol.MAX_BYTES, f"{queue.name}:lane::"
    assert queue.submit("big", "1" * (max_bytes + 1)) == ["large", max_bytes]
    assert queue.submit("fits", "1" * max_bytes) == ["accepted"]
    worker = queue.worker()
    queue.succeed(*worker.take(), "1" * (max_bytes + 1))
    assert (queue.state("fits"), "limit" in queue.task("fits")["error"]) == (("failed", 1), True)

    queue.client.call("ZADD", f"{lane}ended", 1, "fits")
    queue.load()
    assert queue.task("fits") == {}, "it ended over a week ago"
    assert protocol.decoded(queue.client.call("HVALS", f"{lane}bytes")) == ["0", "0"]

    queue.client.call("HSET", f"{lane}bytes", "open", 256 * max_bytes)
    assert queue.submit("heavy", "1") == ["full", 100_000, 256 * max_bytes]
    queue.client.call("HSET", f"{lane}bytes", "open", 0)
    queue.client.call("ZADD", f"{lane}queue", *(w for n in range(100_000) for w in (n, n)))
    assert queue.submit("many", "1")[0] == "full"
    assert queue.submit("gateway:own-lane", "1") == ["accepted"]


def test_an_agent_reaches_its_own_queue_and_its_own_calls_and_nothing_else(queue, server, name):
    def service(own, *callees):
        return Service(
            own, {"depends_on": {it: {} for it in callees}}, ServiceSettings({"handler": "m:f"})
        )

    def login(own):
        rules = user_rules(name, own, "pw", task_rights(spec, spec.services[own]))
        queue.client.call("ACL", "SETUSER", *rules)
        url = with_store(spec, "pw", None).services[own].config["environment"]
        user = url["READYUP_STORE_URL"].partition("@")[0]
        return Queue(f"{user}@127.0.0.1:{server.port}/0", name)

    services = [service("index"), service("gateway", "index"), service("peer", "index")]
    spec = Revision(name, {s.name: s for s in [*services, service("unrelated")]}, {"networks": {}})
    index, gateway, peer, unrelated = map(login, spec.services)
    queue.add("operators", secret=1)
    gateway.add("gateway:mine", secret=2)

    status = f"{key_prefix(name)}status:index:1:3f9a"
    forbidden = [
        lambda: peer.peek("operators"),
        lambda: peer.peek("gateway:mine"),
        lambda: peer.cancel("gateway:mine", ""),
        lambda: peer.add("gateway:forged"),
        lambda: peer.worker(),
        lambda: peer.load(),
        lambda: peer.client.call("LPOP", f"{queue.name}:bell"),
        lambda: peer.client.call("SCAN", 0),
        lambda: peer.client.call("XRANGE", status, "-", "+"),
        lambda: peer.client.call("XADD", status, "*", "status", "failed"),
        lambda: unrelated.add("unrelated:uninvited"),
        lambda: index.client.call("DEL", status),
    ]
    for attempt in forbidden:
        with pytest.raises(RefusedError, match=r"NOPERM|ACL|can't access|can't run"):
            attempt()

    worker = index.worker(concurrency=9)
    index.succeed(*worker.take(), "1")
    taken, mailbox = worker.take(), protocol.receive_command(queue.name, "gateway", "ab", 5)
    gateway.watch("gateway:mine", "ab")
    assert index.emit(*taken, 1, "7") == index.log(*taken, 1, "a printed") == ["ok"]
    assert gateway.client.call(*mailbox)[1] == [b"gateway:mine"]
    assert gateway.read("gateway:mine") == [("data", 7, 1)]
    for attempt in [
        lambda: peer.read("gateway:mine"),
        lambda: peer.watch("gateway:mine", "cd"),
        lambda: peer.retry("gateway:mine", "r"),
        lambda: peer.get("gateway:mine", "payload"),
        lambda: peer.emit(*taken, 2, "8"),
        lambda: peer.client.call(*mailbox),
        lambda: gateway.printed("gateway:mine"),
    ]:
        with pytest.raises(RefusedError, match=r"NOPERM|ACL|can't access|can't run"):
            attempt()
    index.succeed(*taken, "2")
    # A caller cannot rerun another caller's task by adding its id to its own lane.
    peer.add("peer:own")
    peer.client.call("ZADD", f"{queue.name}:lane:peer:queue", 0, "operators")
    assert worker.take()[0] == "peer:own"
    assert queue.state("operators") == ("succeeded", 1)
    assert protocol.record(gateway.peek("gateway:mine"))["result"] == "2"


def test_tasks_stored_in_format_1_are_served(queue):
    """`format-1.json` holds the keys of a queue as a released version left them."""
    for command, key, *values in json.loads(Path(__file__).with_name("format-1.json").read_text()):
        queue.client.call(command, f"{queue.name}:{key}", *values)
    # Move their end times forward, or they would be past their retention period by now.
    queue.client.call("ZADD", f"{queue.name}:lane::ended", 10**16, "done", 10**16, "broken")

    assert queue.result("done") == {"answer": 42}
    assert queue.task("broken")["error"] == "ValueError: no"
    assert queue.bury("old", "s1", "it is gone") == 1
    assert queue.task("doomed")["reason"] == "not needed"
    worker = queue.worker(concurrency=2)
    taken = [worker.claim() for _ in range(2)]
    assert [(it[1], it[3], it[5]) for it in taken] == [
        ("held", "2", '{"q":2}'),
        ("gateway:waiting", "1", '{"q":3}'),
    ]


@pytest.mark.parametrize("seed", range(3))
def test_any_order_of_repeated_and_late_operations_leaves_one_outcome_for_each_task(queue, seed):
    rng, ids, attempts, final = random.Random(seed), [], [], {}
    settings = {"concurrency": 2, "max_attempts": 2}
    workers = {replica: queue.worker(replica, **settings) for replica in "abc"}

    def step():
        worker = workers[rng.choice("abc")]
        late = rng.choice(attempts[-8:] or [("none", "none")])
        match rng.randrange(12):
            case 0 | 1:
                ids.append(rng.choice(["", "gateway:"]) + str(len(ids)))
                queue.add(ids[-1])
            case 2 | 3 | 4 if (reply := worker.claim())[0] == "task":
                attempts.append(reply[1:3])
            case 5 | 6:
                queue.succeed(*late, json.dumps(late[1]))
            case 7:
                getattr(queue, rng.choice(["fail", "reject", "release", "renew"]))(*late, "no")
            case 8:
                queue.cancel(late[0], "why not")
            case 9:
                workers[worker.replica] = queue.worker(worker.replica, **settings)
            case 10:
                queue.bury(worker.replica, worker.session, "dead")
            case 11:
                getattr(queue, rng.choice(["drain", "excuse"]))(worker.replica, 10**6)

    for _ in range(300):
        step()
        tasks = {task_id: queue.task(task_id) for task_id in ids[-12:]}
        for task_id, task in tasks.items():
            assert 0 <= int(task["attempts"]) <= 2
            if task["state"] in protocol.FINAL or task_id in final:
                assert final.setdefault(task_id, task) == task

    states = [queue.task(task_id)["state"] for task_id in ids]
    held = states.count("running") + states.count("cancelling")
    assert queue.load()[:2] == [states.count("queued"), held]
    assert held <= 6
    assert {"succeeded", "cancelled"} <= set(states)
    for replica in "abc":
        queue.forget(replica, "gone")
    for task_id in ids:
        queue.cancel(task_id, "the end")
    assert queue.load() == [0, 0, []]
    for lane in ("", "gateway"):
        assert queue.client.call("HGET", f"{queue.name}:lane:{lane}:bytes", "open") == b"0"


@pytest.mark.parametrize(
    ("stored", "shown"), [("[NaN]", '"[NaN]"'), ("[" * 600 + "]" * 600,) * 2], ids=["NaN", "deep"]
)
def test_any_result_can_be_shown_as_json(stored, shown):
    task = info_of("t", "index", {"state": "succeeded", "result": stored}, Masker())
    assert json.dumps(task.to_json()["result"]) == shown


def test_leases_get_one_timeout_of_grace_after_the_store_restarts(redis_binary, tmp_path):
    with RedisServer(tmp_path, "--appendonly", "yes", "--appendfsync", "always") as server:
        queue = Queue(server.url, "shop")
        queue.add("t")
        taken = queue.worker(lease=SETTINGS["lease"]).take()
        # Expire the lease, as an outage longer than the lease would.
        queue.client.call("ZADD", f"{queue.name}:leases", 1, "t")
        server.kill()
        server.start()
        queue.client.close()

        assert wait_for(lambda: server.client().info()["loading"] == 0)
        assert queue.load()[:2] == [0, 1]
        assert queue.succeed(*taken, "1") == ["ok"]
