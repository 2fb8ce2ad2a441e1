"""Tests which volumes a plan may delete, for any resources and any intent."""

from hypothesis import given, settings
from hypothesis import strategies as st

from readyup.supervisor.model.intent import PlannedResource, RolloutIntent
from readyup.supervisor.model.replica import Resource
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.planner.cleanup.resource_cleanup import after_commit, after_down, after_undo

HOSTS, NAMES = st.sampled_from(["h1", "h2"]), st.sampled_from(["a", "b", "c"])
DEPLOYS = st.sampled_from(["", "ours", "another"])
KINDS = st.sampled_from(["volume", "volume", "network", "kit", "copy", "pin"])
RESOURCES = st.lists(st.builds(Resource, KINDS, NAMES, HOSTS, DEPLOYS, st.just("")), unique=True)
MAKES = st.lists(st.builds(PlannedResource, HOSTS, NAMES))
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100)


def deleted_volumes(plan):
    return {it.resource for it in plan.actions if it.resource.kind == "volume"}


@seeded
@given(RESOURCES, MAKES, st.lists(NAMES), st.booleans())
def test_an_undo_deletes_only_a_first_deploys_own_volumes(resources, makes, before, first):
    intent = RolloutIntent(1, ["ours"], resources=before, planned_resources=makes)

    plan = after_undo(intent, resources, set, delete_volumes=first)

    own = {it for it in resources if it.kind == "volume" and it.deploy == "ours"}
    recorded = {it for it in own if (it.host, it.name) in makes}
    assert deleted_volumes(plan) == (recorded if first else set())
    assert set(plan.kept) == own - deleted_volumes(plan)


@seeded
@given(RESOURCES)
def test_only_down_with_volumes_deletes_the_others(resources):
    volumes = {it for it in resources if it.kind == "volume"}

    assert deleted_volumes(after_commit(Revision("shop"), resources, set)) == set()
    assert deleted_volumes(after_down(resources, volumes=False)) == set()
    assert set(after_down(resources, volumes=False).kept) == volumes
    assert deleted_volumes(after_down(resources, volumes=True)) == volumes
    others = {it for it in volumes if it.name != "a"}
    assert deleted_volumes(after_down(resources, volumes=True, external=["a"])) == others
