"""Tests which images and copies are removed. The `World` checks that none is lost."""

import json
from dataclasses import replace

import pytest

from readyup.supervisor.model.image_tags import Holder, key_of
from readyup.supervisor.state import file_format
from support.simulator.engine import Container, Storage
from support.simulator.errors import ApiError
from support.simulator.faults import KINDS, Fault
from support.simulator.images import PUBLIC
from support.simulator.world import World, service

APP = f"{PUBLIC}/app"


@pytest.fixture
def ann(world):
    return replace(world.operator(), keep_revisions=2)


@pytest.fixture
def store(world):
    return world.machines[0].engine.images


def deploy(operator, version, *flags, code=0, faults=(), **keys):
    steps = ["raise=broken"] if code == 1 else ["tcp=80"]
    operator.write(api=service(*steps, **{"image": f"{APP}:{version}", **keys}))
    command = operator.run("deploy", *flags, faults=faults)
    assert faults or command.code == code, command.output
    return command


def versions(store):
    return sorted(int(it.rpartition(":")[2]) for it in store.references if it.startswith(f"{APP}:"))


def readyups_tags(store):
    return [it for it in store.references if it.startswith("readyup-")]


def test_an_image_is_removed_when_its_revision_leaves_the_history(ann, store):
    for version in (1, 2):
        deploy(ann, version)

    assert "Removed 1 image that no kept revision needs" in deploy(ann, 3).output
    assert (versions(store), len(store.pulled)) == ([2, 3], 2)


def test_ten_revisions_are_kept_by_default_and_a_rollback_drops_no_more(world, store):
    ann = world.operator()
    for version in range(1, 13):
        deploy(ann, version)
    assert versions(store) == list(range(3, 13))

    deploy(replace(ann, keep_revisions=2), 13)
    deploy(ann, 14)
    assert ann.run("rollback").code == 0
    assert versions(store) == [13, 14]
    assert [it["revision"] for it in world.ledger()["history"]] == [13, 14, 15]


def test_a_moved_tag_survives_dockers_prune_and_goes_with_its_revision(world, ann, store):
    images = []
    for version in "123":
        world.registry.push(f"{APP}:latest", version)
        deploy(ann, "latest", pull_policy="always")
        images.append(store.find(APP))
    assert store.pulled == set(images[1:])

    store.prune()

    assert ann.run("rollback").code == 0
    assert world.containers("api")[0].image == images[1]


def test_the_users_image_outlives_its_revision_even_with_no_name(world, ann, store):
    engine, images = world.machines[0].engine, []
    for version in "123":
        images.append(engine.add_image("mine", version=version))
        deploy(ann, version, image="mine")

    assert [len(store.tags(it)) for it in images] == [0, 1, 2]
    assert ann.run("down").code == 0
    assert set(images) <= store.by_id.keys()
    assert readyups_tags(store) == []


def test_an_image_that_was_there_before_or_that_the_user_tagged_stays(world, ann, store):
    store.pull(APP, "1")
    deploy(ann, 1)
    deploy(ann, 2)
    store.tag("backup:latest", store.find(f"{APP}:2"))
    for version in (3, 4):
        deploy(ann, version)

    assert versions(store) == [1, 2, 3, 4]
    assert len(readyups_tags(store)) == 2


@pytest.mark.parametrize("holder", ["container", "project"])
def test_an_image_stays_for_as_long_as_someone_else_holds_it(world, ann, store, holder):
    deploy(ann, 1)
    image, containers = store.find(f"{APP}:1"), world.machines[0].engine.containers
    tag = Holder.of_ledger("blog", "/elsewhere").kept_tag(key_of(image))
    if holder == "project":
        store.tag(tag, image)
    else:
        containers["other"] = Container("other", "other", {"Labels": {}}, {}, 0, image)
    for version in (2, 3):
        deploy(ann, version)
    assert versions(store) == [1, 2, 3]

    store.references.pop(tag, None)
    containers.pop("other", None)

    assert [it.id for it in ann.run("prune", "--dry-run").result.removed] == [image]
    assert versions(store) == [1, 2, 3]
    assert [it.id for it in ann.run("prune").result.removed] == [image]
    assert versions(store) == [2, 3]


def test_a_project_that_tags_an_image_during_its_removal_keeps_it(world, ann, store):
    for version in (1, 2):
        deploy(ann, version)
    image, delete = store.find(f"{APP}:1"), store.delete
    tag = Holder.of_ledger("blog", "/elsewhere").kept_tag(key_of(image))

    def tag_and_delete(reference, query):
        store.tag(tag, image)
        return delete(reference, query)

    store.delete = tag_and_delete

    assert "1 image" not in deploy(ann, 3).output
    assert store.tags(image) == [tag]


def test_a_failed_deploys_image_stays_until_the_next_good_one(ann, store):
    deploy(ann, 1)
    deploy(ann, 2, code=1)
    assert versions(store) == [1, 2]

    deploy(ann, 3)
    assert versions(store) == [1, 3]


def test_a_failed_first_deploy_leaves_no_tag_on_the_users_image(ann, store):
    deploy(ann, 1, code=1, image="agent")

    assert readyups_tags(store) == []


def test_prune_spares_a_kept_failure_whose_containers_are_gone(world, ann, store):
    deploy(ann, 1)
    deploy(ann, 2, "--keep-failed", code=1)
    [failed] = [it for it in world.containers() if not it.running]
    del world.machines[0].engine.containers[failed.id]

    assert ann.run("prune").result.removed == []
    assert versions(store) == [1, 2]


def test_another_ledger_removes_none_of_this_ones_images(world, ann, store):
    bob = replace(ann, user="bob")
    for version in (1, 2):
        deploy(ann, version)
    for version in (3, 4, 5):
        deploy(bob, version)
    assert versions(store) == [1, 2, 4, 5]

    refused = ann.run("prune")
    assert (refused.code, "older than the running containers" in refused.error) == (3, True)
    assert "the ledger was out of date" in deploy(ann, 6).output
    assert versions(store) == [1, 2, 4, 5, 6]


def test_down_leaves_named_images_to_prune_and_down_with_volumes_leaves_no_tag(ann, store):
    deploy(ann, 1)
    assert (ann.run("down").code, versions(store)) == (0, [1])
    assert (ann.run("prune").code, versions(store)) == (0, [])

    deploy(ann, 2)
    assert ann.run("down", "--volumes").code == 0
    assert (ann.run("prune").code, versions(store), readyups_tags(store)) == (0, [2], [])


def test_the_images_of_an_earlier_releases_revisions_are_tagged_and_never_removed(world, store):
    ann, images = replace(world.operator(), keep_revisions=3), []
    for version in "12":
        world.registry.push(f"{APP}:latest", version)
        deploy(ann, "latest", pull_policy="always")
        images.append(store.find(APP))
    for tag in readyups_tags(store):
        del store.references[tag]
    files = world.machines[0].folders["deploy"].files
    state = json.loads(files["ledger.json"])["data"]
    for entry in state["history"]:
        del entry["images"]
    files["ledger.json"] = file_format.pack(state)

    deploy(ann, 3)
    store.prune()
    assert set(images) <= store.by_id.keys()

    for version in (4, 5):
        deploy(ann, version)
    assert set(images) <= store.by_id.keys()
    assert store.tags(images[0]) == []


def test_an_engine_that_refuses_tags_fails_no_deploy(ann, store):
    def refuse(name, image):
        raise ApiError(403, "denied by a plugin")

    store.tag = refuse

    assert "ready" in deploy(ann, 1).output


def test_a_deploy_with_no_change_lists_and_tags_no_image(world, ann):
    deploy(ann, 1)
    engine, requests = world.machines[0].engine, []
    request = engine.request
    engine.request = lambda *it: (requests.append(it[:2]), request(*it))[1]

    deploy(ann, 1)

    about_images = [it for it in requests if it[1].startswith("/images")]
    assert {method for method, _ in about_images} == {"GET"}
    assert ("GET", "/images/json") not in about_images


@pytest.mark.parametrize("kind", [it for it in KINDS if it != "disk full"])
def test_a_fault_during_the_cleanup_fails_no_deploy_and_prune_does_the_rest(kind):
    def run(faults):
        with World(hosts=1) as world:
            ann, store = (
                replace(world.operator(), keep_revisions=2),
                world.machines[0].engine.images,
            )
            for version in (1, 2):
                deploy(ann, version)
            command = deploy(ann, 3, faults=faults)
            world.pass_time(30)
            assert command.code == (None if faults and "killed" in kind else 0)
            assert (ann.run("prune").code, len(store.pulled)) == (0, 2)
            return command

    # The last changes remove the image's name, its digest and its tag.
    last = run([]).counts["change"]
    for number in range(last - 2, last + 1):
        command = run([Fault(kind, "change", number)])
        assert command.suffered
        assert "`readyup prune` to try again" in command.output or kind.startswith(
            ("kill", "inter")
        )


def test_prune_cleans_the_hosts_that_answer_and_names_the_other(two_hosts):
    ann = two_hosts.operator()
    deploy(ann, 1, scale=2)
    deploy(ann, 2, scale=2, code=1)
    first, second = two_hosts.machines
    second.power_off()

    command = ann.run("prune")

    assert (command.code, versions(first.engine.images)) == (4, [1])
    assert ["host2" in it for it in command.result.problems] == [True]


def test_one_copy_is_kept_for_each_content_that_a_revision_or_container_needs(one_host, tmp_path):
    ann = replace(one_host.operator(folder=str(tmp_path)), keep_revisions=2)
    [machine] = one_host.machines
    copies = machine.folders["deploy"].copies

    def deploy_with(content, version):
        (tmp_path / "key").write_text(content)
        deploy(ann, version, volumes=["./key:/key:ro", "./data:/data"])

    for version in (1, 2, 3):
        deploy_with("first", version)
    first, data = sorted(copies, reverse=True)
    mount = {"Source": f"/home/deploy/shop/{first}/it"}, Storage("key")
    machine.engine.containers["one-off"] = Container(
        "one-off", "-", {"Labels": {}}, {}, 0, "", [mount]
    )
    for content in ("second", "third", "fourth"):
        deploy_with(content, 3)
    assert (len(copies), first in copies) == (4, True)

    del machine.engine.containers["one-off"]

    assert [it.id for it in ann.run("prune").result.removed] == [first]
    assert (len(copies), data in copies) == (3, True)
