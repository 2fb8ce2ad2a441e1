"""Tests how the queue's script divides tasks between old and new replicas, on Redis and Valkey."""

import itertools
import json
import random
from collections import Counter

import pytest

from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.settings import ServiceSettings
from readyup.supervisor.model.spec import Service
from readyup.supervisor.store.config import task_rights, user_rules
from support import wait_for
from support.queues import Queue, ReleasedQueue
from support.redis_server import shared_server
from support.released import RELEASED, is_in_history

LONG = 600_000
IDS = map("t{}".format, itertools.count())

server = shared_server(pytest.mark.long)


@pytest.fixture
def queue(server, name):
    created = Queue(server.url, name)
    yield created
    created.client.close()


@pytest.fixture
def released(server, name, git_checkout):
    if not is_in_history(RELEASED):
        pytest.skip(f"This clone lacks the commit {RELEASED}.")
    created = ReleasedQueue(server.url, name)
    yield created
    created.client.close()


@pytest.fixture(params=["current", "released"])
def old_queue(request):
    return request.getfixturevalue("queue" if request.param == "current" else "released")


def split(queue, weight, *, old=("old",), lanes=(), within=LONG, id_="deploy"):
    """Start or renew a split. Return (succeeded, failed, unfinished) for new, and for old."""
    counts = queue.split(id_, weight, within, *map(json.dumps, (old, ["new"], lanes)))
    return tuple(counts[:3]), tuple(counts[3:])


def run_next(*workers, outcome="succeed"):
    """Let the workers ask in turn until one gets a task. End it, and return that worker's name."""
    for worker in workers * 2:
        if (reply := worker.claim())[0] == "task":
            getattr(worker.queue, outcome)(reply[1], reply[2], "1")
            return worker.replica
    return None


def run_new_tasks(queue, number, *workers):
    takers = Counter()
    for task_id in itertools.islice(IDS, number):
        queue.add(task_id)
        takers[run_next(*workers)] += 1
    return takers


@pytest.mark.parametrize("weight", [0, 10, 50, 90])
@pytest.mark.parametrize("first", ["old", "new"])
def test_new_replicas_get_their_share_from_their_start_whoever_asks_first(queue, weight, first):
    old = queue.worker("old")
    split(queue, weight)
    new = queue.worker("new")
    assert new.claim()[0] == "idle"
    takers = Counter()
    for _ in range(40):
        takers += run_new_tasks(queue, 1, *((old, new) if first == "old" else (new, old)))
        assert new.claim()[0] == "idle"

    assert (takers["new"], takers["old"]) == (weight * 0.4, 40 - weight * 0.4)
    assert split(queue, weight) == ((takers["new"], 0, 0), (takers["old"], 0, 0))


def test_old_replicas_of_the_released_version_leave_a_share_and_are_counted(queue, released):
    old = released.worker("old", max_attempts=1)
    run_new_tasks(queue, 3, old)
    split(queue, 10)
    new = queue.worker("new")

    assert run_new_tasks(queue, 40, new, old) == {"new": 4, "old": 36}
    queue.add("fails")
    run_next(old, outcome="fail")
    queue.add("held")
    old.take()
    assert split(queue, 10) == split(queue, 10) == ((4, 0, 0), (36, 1, 1))


@pytest.mark.parametrize("how", ["fail", "reject", "die"])
def test_a_task_that_a_new_replica_fails_goes_to_an_old_one_at_no_cost(queue, old_queue, how):
    old = old_queue.worker("old", max_attempts=1)
    split(queue, 99)
    new = queue.worker("new", max_attempts=1)
    queue.add("t")
    taken = new.take()
    assert split(queue, 99)[0] == (0, 0, 1)

    queue.vacate("new", "it died") if how == "die" else getattr(queue, how)(*taken, "broken")

    assert (queue.state("t"), split(queue, 99)[0]) == (("queued", 0), (0, 1, 0))
    assert run_next(new, old) == "old"
    assert queue.state("t") == ("succeeded", 1)


def test_a_trial_costs_nothing_even_if_it_fails_after_the_split(queue):
    split(queue, 99)
    queue.add("t")
    taken = queue.worker("new", max_attempts=1).take()
    queue.end_split()
    queue.fail(*taken, "broken")
    assert queue.state("t") == ("queued", 0)


def test_the_released_script_does_not_fail_a_trial_for_good(queue, released):
    split(queue, 99)
    queue.add("t")
    queue.worker("new", max_attempts=1).take()
    released.vacate("new", "its lease ran out")
    assert queue.task("t")["state"] == "queued"


def test_only_first_attempts_are_counted_and_a_cancelled_one_has_failed(queue):
    old = queue.worker("old")
    split(queue, 0)
    queue.worker("new").claim()
    queue.add("bad")
    for _ in range(3):
        old.take()
        queue.vacate("old", "it died")
    queue.add("slow")
    taken = old.take()
    queue.cancel("slow", "its caller gave up")
    queue.release(*taken)

    assert queue.state("bad") == ("failed", 3)
    assert split(queue, 0)[1] == (0, 2, 0)


@pytest.mark.parametrize("how", ["stopped", "draining"])
def test_with_no_old_worker_the_new_ones_take_everything_and_attempts_still_end(queue, how):
    queue.worker("old")
    split(queue, 1, old=[] if how == "stopped" else ["old"])
    queue.drain("old", LONG)
    new = queue.worker("new", max_attempts=1)

    assert run_new_tasks(queue, 5, new) == {"new": 5}
    queue.add("bad")
    assert [run_next(new, outcome="fail") for _ in range(3)] == ["new", "new", None]
    assert queue.state("bad") == ("failed", 1)


def test_a_side_that_stops_asking_does_not_hold_up_the_other(server, queue, name):
    other = Queue(server.url, name, "other")
    sides = {}
    for it, weight in ((queue, 1), (other, 99)):
        split(it, weight)
        sides[weight] = it.worker("old"), it.worker("new")
        sides[weight][1].claim()
        it.add("t")
    takers = sides[1][1], sides[99][0]

    assert [it.claim()[0] for it in takers] == ["idle", "idle"]
    assert [it.take()[0] for it in takers] == ["t", "t"]
    other.client.close()


def test_a_busy_old_replica_keeps_its_share_and_a_busy_new_one_does_not(queue):
    old = queue.worker("old")
    split(queue, 50)
    new = queue.worker("new")
    queue.add("hangs")
    new.take()
    assert run_new_tasks(queue, 20, new, old) == {"old": 20}

    split(queue, 1, id_="another deploy")
    queue.vacate("new", "stopped")
    old.take()
    queue.add("waits")
    # As if it had waited for long, with no claim by the old replica.
    queue.client.call("ZADD", f"{queue.name}:lane::queue", 1, "waits")
    queue.client.call("HSET", f"{queue.name}:split", "old_at", 0)
    assert new.claim()[0] == "idle"


def test_a_task_that_nobody_may_take_wakes_the_workers_only_a_few_times(queue):
    queue.worker("old")
    split(queue, 0)
    new = queue.worker("new")
    queue.add("t")
    rings = [new.claim() and queue.client.call("LLEN", f"{queue.name}:bell") for _ in range(6)]
    assert rings == [1, 1, 1, 0, 0, 0]


def test_a_verify_jobs_tasks_go_to_the_new_replicas_alone(server, queue, old_queue, name):
    index = Service("index", {}, ServiceSettings({"handler": "a:b"}))
    smoke = Service("smoke", {"depends_on": {"index": {"condition": "service_started"}}})
    rights = task_rights(Revision(name, {"index": index, "smoke": smoke}), smoke)
    user, *rules = user_rules(name, "smoke", "secret", rights)
    queue.client.call("ACL", "SETUSER", user, *rules, ">open")
    job = Queue(server.url.replace("//", f"//{user}:open@"), name)
    old = old_queue.worker("old")
    split(queue, 0, lanes=["smoke"])
    new = queue.worker("new", max_attempts=1)
    for task_id in ("smoke:b", "smoke:a"):
        job.add(task_id)
    job.client.close()
    split(queue, 0, lanes=["smoke"])

    assert run_new_tasks(queue, 2, old) == {"old": 2}
    assert [run_next(old, new, outcome=it) for it in ("succeed", "fail")] == ["new", "new"]
    assert [queue.state(it)[0] for it in ("smoke:b", "smoke:a")] == ["succeeded", "failed"]
    assert split(queue, 0)[0] == (0, 0, 0)


@pytest.mark.parametrize("end", ["expires", "ended"])
def test_a_split_ends_with_or_without_its_deploy(queue, old_queue, end):
    old = old_queue.worker("old")
    split(queue, 0, lanes=["smoke"])
    new = queue.worker("new")
    queue.add("smoke:t")
    assert old.claim()[0] == "idle"

    queue.end_split() if end == "ended" else split(queue, 0, lanes=["smoke"], within=20)

    assert old.take()[0] == "smoke:t"
    wait_for(lambda: not queue.client.call("EXISTS", f"{queue.name}:split"))
    assert run_new_tasks(queue, 3, new) == {"new": 3}


def test_a_claim_runs_no_more_commands_than_before_if_there_is_no_split(server, queue, released):
    def commands(worker):
        queue.add(next(IDS))
        with server.client() as client:
            client.config_resetstat()
            taken = worker.take()
            worker.queue.succeed(*taken, "1")
            worker.claim()
            stats = client.info("commandstats")
        return sum(it["calls"] for name, it in stats.items() if "eval" not in name)

    worker = queue.worker("new")
    split(queue, 10)
    queue.end_split()
    worker.claim()

    assert commands(worker) <= commands(released.worker("old"))


@pytest.mark.parametrize("seed", range(3))
def test_no_task_is_lost_or_failed_by_a_broken_release(queue, old_queue, seed):
    dice, ids = random.Random(seed), []
    old = old_queue.worker("old", max_attempts=1)
    split(queue, 50)
    new = queue.worker("new", max_attempts=1)
    steps = [
        lambda: (ids.append(f"{dice.choice(['', 'api:'])}{next(IDS)}"), queue.add(ids[-1])),
        lambda: run_next(old),
        lambda: run_next(new, outcome=dice.choice(["fail", "reject"])),
        lambda: new.claim() and queue.vacate("new", "it died"),
        lambda: split(queue, dice.choice([0, 50, 99]), id_=dice.choice("ab")),
    ]
    for step in dice.choices(steps, [4, 4, 3, 1, 1], k=200):
        step()
    queue.forget("new", "removed")
    queue.end_split()
    while run_next(old):
        pass

    assert {queue.state(it) for it in ids} == {("succeeded", 1)}
