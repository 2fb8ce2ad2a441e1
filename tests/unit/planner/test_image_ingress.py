"""Tests which services get an ingress from their image's ports, and the warnings for the rest."""

from dataclasses import replace

import pytest

from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.settings import ServiceSettings
from readyup.supervisor.model.spec import Image, Service
from readyup.supervisor.planner.hosts.image_ingress import ImageIngress, find_callees
from readyup.supervisor.planner.hosts.networking import Node
from readyup.supervisor.planner.hosts.placement import CurrentPlacement, place

NODES = [Node(name, f"10.0.0.{number}", frozenset({name})) for number, name in enumerate("abc", 1)]
MODEL = {"networks": {"default": {}, "private": {"internal": True}}, "secrets": {"url": {}}}


def service(hosts, *depends_on, exposes=(), job=False, **config):
    config = {"scale": len(hosts), "depends_on": {name: {} for name in depends_on}, **config}
    if "network_mode" not in config:
        config.setdefault("networks", {"default": None})
    settings = ServiceSettings({"hosts": list(hosts), "job": job})
    return Service("", config, settings, Image("id", ports=list(exposes)))


def database(hosts="a", **keys):
    return service(hosts, **{"exposes": ["5432/tcp"], **keys})


def connect(nodes=NODES, foreign=None, contents=None, **services):
    """Return the placement and the warnings of a first deploy."""
    named = {name: replace(it, name=name) for name, it in services.items()}
    spec = Revision("shop", named, MODEL, contents=contents or {})
    spec = replace(spec, placement=place(spec, nodes, CurrentPlacement()))
    ingress = ImageIngress(spec, nodes, None, [], foreign or {})
    spec, warnings = ingress.add(find_callees(spec, nodes))
    return spec.placement, warnings


def test_only_dependents_on_other_hosts_get_the_name():
    placement, warnings = connect(
        db=database(exposes=["53/udp", "5432/tcp"]),
        migrate=service("a", "db", job=True, exposes=["8000/tcp"]),
        api=service("b", "migrate"),
        other=service("b"),
    )

    ingress = {"address": "10.0.0.1", "ports": [[53, 53, "udp"], [5432, 5432, "tcp"]]}
    assert placement == {
        "db:1": {"host": "a", "names": {}, "door": ingress},
        "migrate:1": {"host": "a", "names": {}},
        "api:1": {"host": "b", "names": {"db": "10.0.0.1"}},
        "other:1": {"host": "b", "names": {}},
    }
    assert warnings == []


@pytest.mark.parametrize(
    ("config", "is_called"),
    [
        ({"environment": {"HOST": "db"}}, True),
        ({"environment": {"URL": "postgres://ann:secret@db:5432/shop"}}, True),
        ({"environment": {"URL": "postgres://db/shop"}}, True),
        ({"environment": {"HOST": "shop-db-1"}}, True),
        ({"environment": {"HOST": "primary"}}, True),
        ({"command": ["sh", "-c", "psql -h ${HOST:-db}"]}, True),
        ({"healthcheck": {"test": ["CMD", "ping", "db"]}}, True),
        ({"secrets": [{"source": "url"}]}, True),
        ({"environment": {"db": "1", "UNSET": None}}, False),
        ({"environment": {"URL": "db://other/db", "HOST": "db.example.com"}}, False),
        ({"command": ["run", "--db", "my-db", "db_name", "mongodb", "/var/db"]}, False),
        ({"environment": {"HOST": "db"}, "networks": {"private": None}}, False),
        ({"environment": {"HOST": "db"}, "extra_hosts": ["db=192.0.2.1"]}, False),
        ({"environment": {"HOST": "db"}, "scale": 0}, False),
    ],
    ids=str,
)
def test_a_service_that_mentions_a_name_calls_it(config, is_called):
    placement, _ = connect(
        contents={"secrets/url": "postgres://db"},
        db=database(networks={"default": {"aliases": ["primary"]}}),
        api=service("b", **config),
    )

    assert ("door" in placement["db:1"]) == is_called


def test_a_sidecar_calls_through_the_service_whose_network_it_shares():
    placement, _ = connect(
        db=database(), api=service("b"), sidecar=service("b", "db", network_mode="service:api")
    )

    assert (placement["api:1"]["names"], placement["sidecar:1"]["names"]) == (
        {"db": "10.0.0.1"},
        {},
    )


@pytest.mark.parametrize(("order", "is_published"), [("stop-first", True), ("start-first", False)])
def test_ports_are_published_before_they_are_needed_unless_that_prevents_an_overlap(
    order, is_published
):
    db = database(deploy={"update_config": {"order": order}}, healthcheck={"test": ["CMD", "true"]})

    placement, _ = connect(db=db, api=service("ab", "db", scale=1, volumes_from=["db"]))

    assert ("door" in placement["db:1"]) == is_published


def test_ports_in_the_file_take_the_place_of_the_images():
    placement, _ = connect(db=database(expose=["6000"]), api=service("b", "db"))

    assert placement["db:1"]["door"]["ports"] == [[6000, 6000, "tcp"]]


def test_a_replica_on_another_host_is_the_ingress_if_the_first_ones_port_is_taken():
    placement, warnings = connect(
        foreign={"a": {"5432/tcp"}}, db=database("ab"), api=service("c", "db")
    )

    assert (placement["api:1"]["names"], warnings) == ({"db": "10.0.0.2"}, [])


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"db": database(exposes=[])}, "Its image exposes no port"),
        ({"other": service("a", expose=["5432"])}, "other uses port 5432/tcp on a"),
        ({"other": database(network_mode="host")}, "other uses port 5432/tcp on a"),
        ({"foreign": {"a": {"5432/tcp"}}}, "another program uses port 5432/tcp on a"),
        ({"nodes": [replace(it, private_address="") for it in NODES]}, "a has no private address"),
        ({"db": database(exposes=[f"{n}/udp" for n in range(1, 999)])}, "more than 64"),
        ({"db": database(networks={"private": None})}, "only on internal networks"),
    ],
)
def test_a_dependency_that_cannot_be_published_gets_a_warning_even_if_indirect(change, reason):
    services = {
        "db": database(),
        "migrate": service("a", "db", job=True),
        "api": service("b", "migrate", networks={"default": None, "private": None}),
    }

    placement, [warning] = connect(**services | change)

    assert warning.startswith("api runs on a host without db")
    assert reason in warning
    assert "door" not in placement["db:1"]
    assert "db" not in placement["api:1"]["names"]
