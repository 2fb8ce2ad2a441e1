"""What `watch` does for which edit, and what its deploys leave in the history."""

from dataclasses import replace

import pytest

from readyup.supervisor.model.intent import KeptIntent, RolloutIntent
from readyup.supervisor.model.records import HistoryEntry, LedgerState
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.settings import ServiceSettings
from readyup.supervisor.model.spec import Service, Spec
from readyup.supervisor.planner.watching.watch import (
    Situation,
    Update,
    after_failure,
    matches,
    plan_work,
)
from readyup.supervisor.planner.watching.watch_rules import rules_of
from readyup.supervisor.util.file_index import FileChange

API, BOT = frozenset({"api"}), frozenset({"bot"})
RULES = [
    {"path": "/p/static", "action": "sync", "target": "/app/static", "ignore": ["tmp"]},
    {"path": "/p/src", "action": "sync+restart", "target": "/app/src"},
    {"path": "/p/live", "action": "sync+restart", "target": "/live"},
    {"path": "/p/lock", "action": "rebuild"},
]


def bind(source, **keys):
    return {"type": "bind", "source": f"/p/{source}", "target": f"/{source}", **keys}


def spec_with(**keys):
    volumes = [bind("live"), {"type": "volume", "target": "/app/static/uploads/kept"}]
    api = {"build": {"context": "/p"}, "develop": {"watch": RULES}, "volumes": volumes, **keys}
    bot = {"volumes": [bind("code"), bind("prompts", read_only=True)]}
    services = {
        "api": Service("api", {key: it for key, it in api.items() if it}),
        "bot": Service("bot", bot, ServiceSettings({"handler": "agent:handle"})),
    }
    return Spec("shop", services, relative={f"/p/{it}": it for it in ("live", "code", "prompts")})


def plan(*changes, api="running", pending=None, spec=None, **keys):
    spec, pending = spec or spec_with(), pending or Update()
    states = {"api": api, "bot": "running"}
    replicas = {n: [Replica(n, n, n, 1, state=it)] if it else [] for n, it in states.items()}
    situation = replace(
        Situation(spec, LedgerState(current=1), Revision.draft(spec), replicas), **keys
    )
    ignored = {"api": ["**/*.key", "lock", "prompts"]}
    rules = rules_of(spec, ignored, is_local=situation.is_local, failed=pending.failed)
    changed = [FileChange(f"/p/{it}") if isinstance(it, str) else it for it in changes]
    return plan_work(matches(rules, changed), situation, pending)


def targets(work):
    return [it.target for it in work.copies]


@pytest.mark.parametrize(
    ("path", "copied", "update"),
    [
        ("static/a.css", ["/app/static/a.css"], Update()),
        ("src/a.py", ["/app/src/a.py"], Update(restart=API)),
        ("live/a.py", [], Update(restart=API)),
        ("lock", [], Update(rebuild=API)),
        ("Dockerfile", [], Update(deploy=API)),
        ("code/agent.py", [], Update(restart=BOT)),
        ("prompts/first.txt", [], Update(restart=BOT)),
    ],
)
def test_each_rule_has_its_action(path, copied, update):
    work = plan(path)

    assert (targets(work), work.update) == (copied, update)


@pytest.mark.parametrize(
    "path",
    [
        *["static/tmp/a", "static/a.key", "static/.a.swp", "static/4913", "static/.git/HEAD"],
        *["code/__pycache__/a.pyc", "code/out.json", "code/.venv/a.py", "staticky", "README.md"],
    ],
)
def test_what_is_ignored_causes_nothing(path):
    work = plan(path)

    assert (work.copies, work.update) == ([], Update())


def test_a_stopped_service_is_left_alone():
    work = plan("src/a.py", "lock", "code/agent.py", api="exited", stopped=["api"])

    assert (work.copies, work.update) == ([], Update(restart=BOT))


def test_a_sync_brings_back_a_container_that_has_exited_or_is_missing():
    deleted = FileChange("/p/static/a", is_deleted=True)

    assert plan("static/a", api="exited").update == Update(restart=API)
    assert plan(deleted, api="exited").update == Update(rebuild=API)
    assert plan("static/a", api=None).update == Update(deploy=API)


def test_a_folder_above_a_volume_is_not_deleted_as_a_whole():
    folders = [FileChange(f"/p/static/{it}", True, True) for it in ("uploads", "css")]

    assert targets(plan(*folders)) == ["/app/static/css"]


def test_a_restart_that_would_lose_the_files_becomes_a_rebuild_or_a_warning():
    assert plan("src/a.py", files_outlast_run=False).update == Update(rebuild=API)

    work = plan("src/a.py", files_outlast_run=False, spec=spec_with(build=None))
    assert not work.update
    assert "is not restarted" in work.warnings[0]


def test_on_a_remote_target_a_handlers_mounts_are_deployed_or_synced():
    assert plan("prompts/a.txt", is_local=False).update.deploy == BOT

    work = plan("code/agent.py", is_local=False)
    assert (targets(work), work.update) == (["/code/agent.py"], Update(restart=BOT))


def test_a_failed_build_is_repeated_only_for_an_edit_of_its_service():
    pending = after_failure(Update(rebuild=API), spec_with(), ["api"])

    other = plan("prompts/a.txt", pending=pending)
    assert (other.update, other.pending) == (Update(restart=BOT), pending)
    own = plan("README.md", pending=pending)
    assert (own.update, own.pending) == (Update(rebuild=API), Update())


def test_after_a_failed_deploy_that_is_kept_any_restart_takes_it_along():
    state = LedgerState(current=1, intent=KeptIntent(RolloutIntent(2)))
    pending = after_failure(Update(deploy=API), spec_with(), ["api"], ["api"])

    own = plan("prompts/a.txt", pending=pending, state=state)
    assert own.update == Update(deploy=API, restart=API | BOT)
    assert plan("prompts/a.txt", state=state).update == Update(is_whole=True, restart=BOT)


def test_a_watchs_entries_evict_no_other_and_replace_only_its_own():
    state = LedgerState(current=6)
    for number, command in enumerate(["deploy", "watch", "deploy", "watch", "watch", "watch"], 1):
        state = state.with_entry(HistoryEntry(number, "", command, "deployed"), keep=3)

    assert [it.revision for it in state.history] == [1, 3, 4, 5, 6]
    assert [it.revision for it in state.without_entries([3, 5, 6]).history] == [1, 3, 4, 6]


def test_a_watchs_last_good_entry_outlasts_another_commands_deploy():
    entries = [HistoryEntry(1, "", "watch", "deployed"), HistoryEntry(2, "", "deploy", "deployed")]
    state = LedgerState(current=2, history=[*entries, HistoryEntry(3, "", "watch", "failed")])

    assert state.without_entries([1, 3]).history == entries
