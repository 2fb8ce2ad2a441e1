"""Tests that each scheduled run happens once, whatever the daemon, the clock and commands do."""

from collections import Counter
from datetime import UTC, datetime
from unittest import mock

import pytest

from readyup.cli.output.schedules import schedule_lines
from readyup.supervisor.events import Failure, RunFailed
from readyup.supervisor.planner.schedules import KEPT_CONTAINERS
from readyup.supervisor.state import lock
from support.simulator.faults import Fault
from support.simulator.world import IMAGE_WITH_VOLUME, World, cut_power, service

NIGHTLY, MINUTELY = "0 3 * * *", "* * * * *"


def job(*steps, schedule=NIGHTLY, timeout=3600, settings=(), **keys):
    ours = {"schedule": schedule, "timeout": timeout, **dict(settings)}
    return service(*steps, job=True, settings=ours, **keys)


class Site:
    """A deployed project, with a list of every start of a scheduled run."""

    def __init__(self, world, at="2027-03-01 02:59:30", **services):
        self.world, self.ann, self.started = world, world.operator(), []
        for machine in world.machines:
            machine.engine.before_change.append(self._note)
        self.set_clock(at)
        self.deployed = self.deploy(**services)

    def _note(self, action, container):
        if action == "start" and "readyup.due" in container.labels:
            self.started.append(container.name.removeprefix("shop-"))

    def set_clock(self, text):
        moment = datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp()
        self.world.scheduler.epoch = moment - self.world.scheduler.time
        self.world.scheduler.note_activity()

    def deploy(self, code=0, **services):
        self.ann.write(**services)
        command = self.ann.run("deploy", "--lock-wait")
        assert command.code == code, command.output
        return command

    def daemon(self, seconds=10, faults=()):
        daemon = self.ann.start("daemon", faults=faults)
        self.world.pass_time(seconds)
        return daemon

    def wait_for_starts(self, number):
        assert self.world.pass_time(600, lambda: len(self.started) >= number)
        self.world.pass_time(1)

    @property
    def schedule(self):
        [found] = self.ann.run("status").result.schedules
        return found

    @property
    def states(self):
        return [run.state for run in reversed(self.schedule.runs)]


def failed_runs(*daemons):
    return [it for daemon in daemons for it in daemon.events if isinstance(it, RunFailed)]


def test_a_deploy_runs_nothing_and_warns_that_there_is_no_daemon(world):
    services = {"api": service("tcp=80"), "backup": job("exit=0", image=IMAGE_WITH_VOLUME)}
    site = Site(world, **services)

    assert world.containers("backup") == []
    assert "1/1 ready" in site.deployed.output
    assert "backup will not run on schedule" in site.deployed.output
    assert "nothing to change" in site.deploy(**services).output
    status = site.ann.run("status")
    assert status.code == 0
    assert "backup will not run on schedule" in status.result.notes[0]
    assert (site.schedule.next_run, site.schedule.last_run) == ("2027-03-01T03:00:00.000Z", None)

    site.daemon()
    assert "No daemon" not in site.deploy(**services).output
    assert site.ann.run("status").result.notes == []


def test_a_daemon_of_an_earlier_release_does_not_count_as_running_schedules(world):
    site = Site(world, api=service("tcp=80"))
    with mock.patch.object(lock, "WITH_SCHEDULES", ""):
        site.daemon()
    warning = "from an earlier release, so backup will not run on schedule"

    assert warning in site.deploy(api=service("tcp=80"), backup=job("exit=0")).output
    assert warning in site.ann.run("status").result.notes[0]


def test_status_does_not_say_that_a_job_never_ran_while_its_host_is_off(two_hosts):
    site = Site(two_hosts, backup=job("exit=0", settings={"hosts": ["host2"]}))
    assert "  last run: none yet" in schedule_lines([site.schedule])

    cut_power(two_hosts, two_hosts.machines[1], 3600)

    assert not site.schedule.host_answers
    assert list(schedule_lines([site.schedule]))[1:] == [
        "  last run: unknown, because its host does not respond"
    ]


def test_status_says_that_a_kept_deploy_pauses_schedules(world):
    site = Site(world, api=service("tcp=80"), backup=job("exit=0"))
    site.ann.write(api=service("exit=1", ready={"tcp": 80}), backup=job("exit=0"))
    assert site.ann.run("deploy", "--keep-failed").code == 1

    assert "Schedules are paused too" in site.ann.run("status").result.notes[-1]


def test_plan_shows_each_change_to_a_scheduled_job(world):
    site = Site(world, api=service("tcp=80"), old=job("exit=0"), same=job(), later=job())
    site.ann.write(api=job("tcp=80"), new=job(), same=job(), later=job(schedule=MINUTELY))

    changes = {it.service: it for it in site.ann.run("plan").result}

    assert {name: it.action for name, it in changes.items()} == {
        "api": "update",
        "new": "create",
        "old": "remove",
        "same": "keep",
        "later": "update",
    }
    assert changes["later"].reasons == ['x-readyup.schedule.cron: "0 3 * * *" -> "* * * * *"']
    assert site.ann.run("deploy").code == 0
    assert world.containers() == []


def test_two_daemons_on_two_hosts_run_each_time_once_and_keep_a_few_containers(two_hosts):
    site = Site(two_hosts, api=service("tcp=80", scale=2), tick=job("exit=0", schedule=MINUTELY))
    first, _ = site.daemon(), site.daemon(200)
    first.kill()
    two_hosts.pass_time(300)

    assert (
        site.started == [f"tick-20270301-030{minute}00" for minute in range(9)][: len(site.started)]
    )
    assert len(site.started) >= 8
    assert set(site.states) == {"succeeded"}
    assert len(two_hosts.containers("tick")) == KEPT_CONTAINERS


def _run_with_fault(hosts, fault):
    """Return the site after one due time, and whether the fault has happened."""
    with World(hosts=hosts) as world:
        site = Site(world, backup=job("sleep=3", "exit=0"))
        site.daemon().stop()
        site.set_clock("2027-03-01 02:59:58")
        daemon = site.daemon(30, [fault])
        daemon.kill()
        world.pass_time(5)
        second = site.daemon(40)
        return site.started, site.states, failed_runs(daemon, second), daemon.suffered


@pytest.mark.parametrize("hosts", [0, 1])
@pytest.mark.parametrize(
    "kind", ["killed", "killed after", "dropped", "dropped after", "disk full"]
)
def test_a_run_happens_once_whichever_change_fails(hosts, kind):
    for number in range(1, 60):
        started, states, failed, suffered = _run_with_fault(hosts, Fault(kind, "change", number))
        assert (started, states, failed) == (["backup-20270301-030000"], ["succeeded"], []), number
        if not suffered:
            break
    assert 6 < number < 59


def test_of_the_runs_that_were_missed_only_the_latest_is_made_up_for(world):
    site = Site(world, backup=job("exit=0"))
    site.daemon().stop()
    site.set_clock("2027-03-05 11:00")
    assert site.schedule.next_run == "2027-03-05T03:00:00.000Z"

    site.daemon(60)

    assert site.started == ["backup-20270305-030000"]
    assert site.schedule.next_run == "2027-03-06T03:00:00.000Z"


def test_start_within_skips_a_run_that_is_too_late(world):
    site = Site(world, backup=job("exit=0", schedule={"cron": NIGHTLY, "start_within": "1h"}))
    site.daemon().stop()
    site.set_clock("2027-03-01 04:01")
    site.daemon(60)

    assert (site.started, site.states) == ([], ["skipped"])


@pytest.mark.parametrize("back_to", ["2027-03-01 02:59:50", "2027-02-28 20:00", "1970-01-02"])
def test_a_clock_that_steps_back_repeats_no_run(world, back_to):
    site = Site(world, backup=job("exit=0"))
    site.daemon(60)
    for moment in (back_to, "2027-03-01 02:59:50", "2027-03-02 02:59:50"):
        site.set_clock(moment)
        world.pass_time(60)

    assert site.started == ["backup-20270301-030000", "backup-20270302-030000"]


def test_a_clock_that_was_years_ahead_stops_neither_a_run_nor_the_schedule(world):
    site = Site(world, backup=job("sleep=100", "exit=0"))
    site.daemon(60)
    for moment in ("2035-01-01 12:00", "2027-03-01 04:00", "2027-03-02 02:59:50"):
        site.set_clock(moment)
        world.pass_time(150)

    assert site.states == ["succeeded", "skipped", "succeeded"]
    assert site.schedule.last_run.name == "shop-backup-20270302-030000"


@pytest.mark.parametrize(
    ("overlap", "states", "running"),
    [
        ("skip", ["running", "skipped", "skipped"], 1),
        ("replace", ["cancelled", "cancelled", "running"], 1),
        ("allow", ["running"] * 3, 3),
    ],
)
def test_overlap(world, overlap, states, running):
    site = Site(world, slow=job(schedule={"cron": MINUTELY, "overlap": overlap}))
    most = Counter()

    def count_running():
        most[len(world.containers("slow", running=True))] += 1

    daemon = site.daemon(0)
    world.pass_time(180, count_running)

    assert (site.states, max(most), failed_runs(daemon)) == (states, running, [])


@pytest.mark.parametrize(
    ("steps", "reason", "cause"),
    [
        (["import=faiss"], "exited", "No module named 'faiss'"),
        (["print=copying"], "timeout", "it was still running after 20s; its last output: copying"),
    ],
)
def test_a_failed_run_is_reported_once_and_not_repeated(world, steps, reason, cause):
    site = Site(world, backup=job(*steps, timeout=20))
    first = site.daemon(90)
    first.kill()
    second = site.daemon(30)

    [event] = failed_runs(first, second)
    [failure] = (it for it in first.events if isinstance(it, Failure))
    assert cause in event.cause
    assert (failure.reason, failure.replica) == (reason, event.run)
    assert (site.schedule.last_run.state, site.schedule.last_run.cause) == ("failed", event.cause)
    assert (len(site.started), world.containers(running=True)) == (1, [])
    assert site.ann.run("status").code == 0


@pytest.mark.parametrize("recovers", [True, False])
def test_a_run_waits_for_its_dependency_until_its_timeout(world, recovers):
    db = service("tcp=80", restart="no", settings={"heartbeat_timeout": 1000})
    site = Site(world, db=db, backup=job("connect=db", "exit=0", timeout=100, depends_on=["db"]))
    daemon, [container] = site.daemon(), world.containers("db")
    container.run.ports = set()
    world.pass_time(60)
    assert (site.states, site.schedule.last_run.cause) == (["waiting"], "db is not ready")

    container.run.ports = {80} if recovers else set()
    world.pass_time(120)

    assert site.states == ["succeeded" if recovers else "failed"]
    causes = [] if recovers else ["it could not start for 1m40s: db is not ready"]
    assert [it.cause for it in failed_runs(daemon)] == causes


def test_a_run_that_is_due_during_a_deploy_starts_after_it_with_the_new_revision(world):
    site = Site(world, api=service("tcp=80"), backup=job("exit=0"))
    site.daemon()
    slow = service("sleep=50", "tcp=80", settings={"timeout": 100})

    site.deploy(api=slow, backup=job("print=new", "exit=0"))
    assert site.started == []
    world.pass_time(20)

    assert [it.log for it in world.containers("backup")] == [["new"]]


def test_a_run_goes_on_through_deploys_and_a_change_of_daemon(world):
    backup = job("sleep=300", "exit=0", depends_on=["db"])
    site = Site(world, db=service("tcp=80"), backup=backup)
    daemon = site.daemon()
    site.wait_for_starts(1)
    [container] = world.containers("backup")

    site.deploy(db=service("tcp=80", environment={"V": "2"}), backup=job("exit=1"))
    site.deploy(code=1, db=service("exit=1"), backup=backup)
    assert site.ann.run("rollback", "--lock-wait").code == 0
    daemon.stop()
    assert container.running
    world.pass_time(400)
    site.daemon()

    assert (len(site.started), site.states) == (1, ["succeeded"])


def test_the_run_of_a_removed_job_ends_by_itself_and_leaves_nothing(world):
    site = Site(world, api=service("tcp=80"), backup=job("sleep=100", "exit=0"))
    daemon = site.daemon()
    site.wait_for_starts(1)

    site.deploy(api=service("tcp=80"))
    assert len(world.containers("backup", running=True)) == 1
    world.pass_time(150)

    assert (world.containers("backup"), failed_runs(daemon)) == ([], [])
    assert not [it for it in world.machines[0].folders["deploy"].files if "schedule" in it]


def test_a_deploy_removes_the_finished_runs_of_a_removed_job(world):
    site = Site(world, api=service("tcp=80"), backup=job("exit=0"))
    site.daemon(60).stop()
    assert len(world.containers("backup")) == 1
    site.deploy(api=service("tcp=80"))
    assert world.containers("backup") == []


def test_a_power_cut_fails_the_run_and_it_is_not_repeated(world):
    site = Site(world, backup=job("sleep=300", "exit=0"))
    first = site.daemon()
    site.wait_for_starts(1)
    first.kill()
    cut_power(world, world.machines[0], 30)
    world.pass_time(40)
    daemon = site.daemon(30)

    assert (len(site.started), site.states, len(failed_runs(daemon))) == (1, ["failed"], 1)


def test_a_run_whose_container_is_removed_is_lost_and_not_repeated(world):
    site = Site(world, backup=job("sleep=300", "exit=0"))
    daemon = site.daemon()
    site.wait_for_starts(1)
    engine, [container] = world.machines[0].engine, world.containers()
    with mock.patch.object(engine, "before_change", []):
        engine.request("DELETE", f"/containers/{container.id}", None, {"force": True})
    world.pass_time(30)

    assert (len(site.started), site.states, len(failed_runs(daemon))) == (1, ["lost"], 1)


def test_a_damaged_record_repeats_no_run_and_loses_no_result(world):
    site = Site(world, backup=job("sleep=60", "exit=0"))
    daemon = site.daemon()
    site.wait_for_starts(1)
    daemon.stop()
    files = world.machines[0].folders["deploy"].files
    [name] = (it for it in files if it.startswith("schedule-"))
    files[name] = b"{"

    assert "is damaged" in site.daemon(100).output
    assert (len(site.started), site.states) == (1, ["succeeded"])


def test_down_ends_a_run_quietly_clears_the_record_and_keeps_the_jobs_data(world):
    backup = job("touch=/var/lib/db/dump", "sleep=70", "exit=0", image=IMAGE_WITH_VOLUME)
    site = Site(world, backup=backup | {"x-readyup": {"schedule": MINUTELY}})
    daemon = site.daemon()
    site.wait_for_starts(2)

    assert site.ann.run("down").code == 0
    world.pass_time(200)

    assert (world.containers(), failed_runs(daemon), len(site.started)) == ([], [], 2)
    assert [it.files for it in world.volumes().values()] == [{"dump"}]
    assert not [it for it in world.machines[0].folders["deploy"].files if "schedule" in it]
    assert site.ann.run("down", "--volumes").code == 0
    assert world.volumes() == {}


def test_a_daemon_that_finishes_a_killed_down_removes_the_runs_too(world):
    site = Site(world, api=service("tcp=80"), backup=job())
    daemon = site.daemon()
    site.wait_for_starts(1)
    daemon.stop()
    site.ann.run("down", faults=[Fault("killed after", "write", 1)])
    assert len(world.containers()) == 2

    assert (failed_runs(site.daemon(60)), world.containers()) == ([], [])


def test_scaling_to_zero_pauses_a_schedule_and_no_run_is_made_up_for(world):
    site = Site(world, backup=job("exit=0"))
    site.daemon()
    assert site.ann.run("scale", "backup=2").code == 2
    assert site.ann.run("restart", "backup").code == 2
    assert site.ann.run("scale", "backup=0").code == 0
    world.pass_time(60)
    assert site.schedule.next_run is None
    assert site.ann.run("scale", "backup=1").code == 0
    world.pass_time(60)

    assert (site.started, site.schedule.next_run) == ([], "2027-03-02T03:00:00.000Z")


def test_a_schedule_that_moves_takes_its_record_to_the_new_host(two_hosts):
    def on(host):
        return job("exit=0", settings={"hosts": [host]})

    site = Site(two_hosts, backup=on("host1"))
    site.daemon(60).stop()
    old, new = (machine.folders["deploy"].files for machine in two_hosts.machines)
    # A daemon that is installed on a host writes only that host's copy.
    [name] = (it for it in new if it.startswith("schedule-"))
    del new[name]

    site.deploy(backup=on("host2"))
    assert new[name] == old[name]
    site.daemon(60)
    site.set_clock("2027-03-02 03:00:10")
    two_hosts.pass_time(30)

    assert site.started == ["backup-20270301-030000", "backup-20270302-030000"]
    assert [run.host for run in site.schedule.runs] == ["host2", "host1"]
