"""Tests of what counts as a second copy of a server, and of which Compose containers conflict."""

from dataclasses import replace

import pytest

from readyup.supervisor.model.listing import ListedContainer
from readyup.supervisor.model.records import HistoryEntry, ImageVersion, LedgerState
from readyup.supervisor.model.replica import Mount, Replica
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.settings import ServiceSettings
from readyup.supervisor.model.spec import Service
from readyup.supervisor.planner.data.compose_conflicts import conflicts
from readyup.supervisor.planner.data.second_copies import (
    hidden_from_compose,
    second_copies,
    storage_to_check,
)

POSTGRES = "docker-entrypoint.sh postgres"
DATA = Mount("shop_data", "/data")
SPEC = Revision(
    "shop",
    {
        "db": Service("db"),
        "other": Service("other"),
        "web": Service("web", {"scale": 2}),
        "job": Service("job", settings=ServiceSettings({"job": True})),
    },
    {"volumes": {"shared": {"name": "shared", "external": True}}},
)


def outside(command, mount=DATA, **labels):
    return ListedContainer(
        "b", "second", created=2, command=command, labels=labels, writable=(mount,)
    )


def replica(command, service="db", slot=1, mount=DATA, **labels):
    labels |= {"readyup.project": "shop", "readyup.service": service, "readyup.slot": str(slot)}
    return outside(command, mount, **labels)


def of_compose(command, service="db", one_off=False):
    labels = {"project": "shop", "service": service, "oneoff": str(one_off)}
    return outside(command, **{f"com.docker.compose.{key}": it for key, it in labels.items()})


def copies(first, second):
    first = replace(first, id="a", name="first", created=1)
    return [it.message for it in second_copies(SPEC, [second, first])]


FOLDER, SHARED = Mount("/srv/data", "/data"), Mount("shared", "/data")


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (replica(POSTGRES), outside(POSTGRES)),
        (replica(POSTGRES), outside("/usr/bin/postgres -c fsync=off")),
        (replica("docker-entrypoint.sh -c work_mem=4MB"), outside(POSTGRES)),
        (replica(POSTGRES, mount=FOLDER), outside(POSTGRES, FOLDER)),
        (replica(POSTGRES, mount=SHARED), outside(POSTGRES, SHARED)),
        (replica("serve"), of_compose("serve")),
        (replica("serve"), of_compose("serve", one_off=True)),
        (replica("serve"), replica("serve")),
        (replica("serve"), replica("serve", **{"readyup.one-off": "true"})),
        (of_compose(POSTGRES), of_compose(POSTGRES)),
    ],
)
def test_a_second_copy_is_named_once_with_its_storage(first, second):
    (message,) = copies(first, second)

    assert message.startswith("first and second run the same program on the ")
    assert first.writable[0].source in message


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (replica(POSTGRES), outside("docker-entrypoint.sh pg_dump postgres")),
        (replica(POSTGRES), outside("docker-entrypoint.sh psql -U postgres")),
        (replica(POSTGRES), replace(outside(POSTGRES), writable=())),
        (replica(POSTGRES), replace(outside(POSTGRES), state="exited")),
        (replica(POSTGRES), replace(outside(POSTGRES), host="another")),
        (replica("manage.py runserver"), of_compose("manage.py migrate", one_off=True)),
        (replica("serve", mount=FOLDER), outside("serve", FOLDER)),
        (replica("serve", mount=SHARED), outside("serve", SHARED)),
        (replica("serve"), replica("serve", "other")),
        (replica("serve"), of_compose("serve", "other")),
        (replica("serve", "web"), replica("serve", "web", 2)),
        (replica("serve", "web"), of_compose("serve", "web", one_off=True)),
        (replica("backup", "job"), outside("backup")),
        (outside(POSTGRES), outside(POSTGRES)),
    ],
)
def test_other_users_of_the_storage_raise_no_alarm(first, second):
    assert copies(first, second) == []


def test_only_volumes_and_the_folders_of_databases_are_checked():
    code = Replica("a", "a", "web", 1, writable=(Mount("/src", "/app"),), command=("serve",))
    db = Replica("b", "b", "db", 1, writable=(FOLDER,), command=("postgres",))
    store = Replica("c", "c", "readyup-store", 1, writable=(DATA,))

    assert storage_to_check(SPEC, [code, store]) == []
    assert storage_to_check(SPEC, [code, db]) == [FOLDER.source]


@pytest.mark.parametrize(
    ("created", "deployed", "is_conflict"), [(5, "db", False), (15, "db", True), (5, "web", True)]
)
def test_a_stopped_container_is_accepted_only_if_its_service_was_deployed_beside_it(
    created, deployed, is_conflict
):
    images = {deployed: ImageVersion("", "")}
    entry = HistoryEntry(1, "1970-01-01T00:00:10.000Z", "deploy", "deployed", images=images)
    stopped = replace(of_compose(POSTGRES), state="exited", created=created)

    assert bool(conflicts(SPEC, LedgerState(current=1, history=[entry]), [stopped])) == is_conflict


def test_a_container_that_only_inherits_labels_from_its_image_is_no_conflict():
    built = outside(POSTGRES, **{f"com.docker.compose.{it}": "db" for it in ("project", "service")})

    assert conflicts(SPEC, LedgerState(), [built]) == []


@pytest.mark.parametrize(
    ("service", "command", "labels", "hidden"),
    [
        ("db", POSTGRES, {}, ["db"]),
        ("db", POSTGRES, {"com.docker.compose.oneoff": "False"}, []),
        ("db", "gunicorn app", {}, []),
        ("job", POSTGRES, {}, []),
    ],
)
def test_only_a_database_without_composes_labels_is_pointed_out(service, command, labels, hidden):
    running = Replica(
        "a",
        "first",
        service,
        1,
        state="running",
        command=tuple(command.split()),
        labels=labels,
        writable=(DATA,),
    )
    assert hidden_from_compose(SPEC, [running]) == hidden
