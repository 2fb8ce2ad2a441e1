"""Tests what a cleanup may remove, for any images on an engine."""

from unittest.mock import Mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from readyup.providers.docker.images.records import ImageRecords
from readyup.providers.docker.images.stages import StageReader
from readyup.supervisor.model.image_tags import Holder, parse_tag
from readyup.supervisor.planner.cleanup.pruning import (
    RemoveImage,
    RemoveTags,
    Retention,
    StoredImage,
    is_unchanged,
    plan_images,
    unused_copies,
)

OURS, THEIRS = Holder.of_ledger("shop", "/ann"), Holder.of_ledger("blog", "/ann")
KEY, DIGEST = "a" * 16, "@sha256:" + "0" * 64
BROUGHT, KEPT = OURS.brought_tag(KEY, "app:1"), OURS.kept_tag(KEY)
OWN = {BROUGHT, KEPT, "app:1", f"app{DIGEST}"}
FOREIGN = {"app:2", f"mine{DIGEST}", THEIRS.kept_tag(KEY), "readyup-pinned:0a.1b"}
FOREIGN |= {THEIRS.brought_tag(KEY, "app:1"), Holder.of_target("shop", "prod").kept_tag(KEY)}
FLAGS = dict.fromkeys(["keeps_named", "is_down", "leaves_no_tags"], st.booleans())
RETENTIONS = st.builds(Retention, images=st.frozensets(st.just(KEY)), **FLAGS)
BASE = StoredImage("base", ("base:latest",))


@settings(derandomize=True, database=None, deadline=None, max_examples=500)
@given(
    st.sets(st.sampled_from(sorted(OWN))),
    st.sets(st.sampled_from(sorted(FOREIGN)), max_size=2),
    st.booleans(),
    RETENTIONS,
)
def test_only_an_unneeded_image_that_is_ours_alone_is_removed(own, foreign, is_in_use, retention):
    image = StoredImage("id", (*own, *foreign))

    actions = plan_images([image, BASE], ["id"] if is_in_use else [], OURS, retention)

    is_spared = retention.images or is_in_use or (retention.keeps_named and "app:1" in own)
    is_removed = BROUGHT in own and not (foreign or is_spared)
    assert any(isinstance(it, RemoveImage) for it in actions) == is_removed
    for action in actions:
        assert action.image is image
        assert set(action.references) <= (own if BROUGHT in own else {KEPT})
        assert not is_removed or (set(action.references), action.references[-1]) == (own, BROUGHT)


def test_the_last_tag_of_someone_elses_image_is_removed_by_way_of_another_image():
    image = StoredImage("id", (KEPT,))

    assert plan_images([image, BASE], (), OURS, Retention()) == [RemoveTags(image, [KEPT], "base")]
    assert plan_images([image], (), OURS, Retention()) == []


def test_the_digests_that_the_containerd_store_lists_for_tags_are_nobodys():
    image = StoredImage("id", (BROUGHT, f"readyup-brought{DIGEST}"))

    assert plan_images([image], (), OURS, Retention()) == [RemoveImage(image, [BROUGHT])]


@pytest.mark.parametrize(
    ("now", "expected"),
    [
        (["app:1", f"app{DIGEST}", f"readyup-brought{DIGEST}"], True),
        ([], False),
        (["app:1", "app:2"], False),
        (["app:1", f"mine{DIGEST}"], False),
        (["app:1", THEIRS.kept_tag(KEY)], False),
    ],
)
def test_any_change_but_the_digest_of_an_own_name_stops_a_removal(now, expected):
    listed = StoredImage("id", (BROUGHT, "app:1"))

    assert is_unchanged(listed, StoredImage("id", (BROUGHT, *now))) == expected


@pytest.mark.parametrize(
    ("written", "listed"),
    [
        ("redis", "redis:latest"),
        ("docker.io/library/redis:7", "redis:7"),
        ("localhost:5000/app", "localhost:5000/app:latest"),
        (f"redis:7{DIGEST}", f"redis{DIGEST}"),
    ],
)
def test_a_name_is_recognised_as_the_engine_lists_it(written, listed):
    tag = parse_tag(OURS.brought_tag(KEY, written))

    assert tag.is_for(listed)
    assert not tag.covers("redis:6")


def test_any_project_name_gives_a_valid_tag_of_its_own():
    tags = {Holder.of_ledger(it, "/").brought_tag(KEY, "a") for it in ("x" * 200, "x" * 201, "a.b")}

    assert len(tags) == 3
    assert all(parse_tag(it) and len(it.partition(":")[2]) <= 128 for it in tags)


def test_the_daemons_image_gets_no_tag():
    api = Mock()
    records = ImageRecords(api, OURS)

    for name in ("readyup-daemon:1", "app:1"):
        records.note_brought(KEY, name)
        records.keep({"Id": KEY}, name)

    sent = ["{repo}:{tag}".format(**it.kwargs["query"]) for it in api.call.call_args_list]
    assert sent == [BROUGHT, KEPT]


def test_no_copy_is_removed_from_a_host_that_lacks_a_kept_revision():
    present, stored = ["files/a", "files/b", "data/c"], {1: ["files/a"], 2: ["files/b"]}

    assert unused_copies(present, stored, (), Retention(frozenset({1}))) == ["files/b"]
    assert unused_copies(present, stored, (), Retention(frozenset({1, 3}))) == []


def test_a_stage_that_is_only_its_base_image_is_not_recorded():
    steps = [
        ("FROM a", 1),
        ("FROM b", 2),
        ("RUN x", 3),
        ("FROM c", 4),
        ("COPY y", 5),
        ("from d", 6),
    ]
    reader = StageReader()

    for step, image in steps:
        cached = [" ---> Using cache"] if image == 5 else []
        for line in (f"Step {image}/6 : {step}", *cached, f" ---> {image:012}"):
            reader.read(line)

    assert reader.stages == [(f"{3:012}", False), (f"{5:012}", True)]
