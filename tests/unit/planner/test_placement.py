"""Tests the placement of slots on hosts."""

import itertools
import random
from collections import Counter
from dataclasses import replace

import pytest

from readyup.supervisor.errors import ConfigError
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.settings import ServiceSettings
from readyup.supervisor.model.spec import Service, Slot
from readyup.supervisor.planner.hosts.networking import Node, with_placement_entry
from readyup.supervisor.planner.hosts.placement import CurrentPlacement, place, place_with_fallback


def nodes(names):
    return [Node(name, f"10.0.0.{ord(name)}", frozenset({name})) for name in names]


def service(replicas=1, *, volume=None, port=None, hosts=None, **config):
    config |= {"scale": replicas, "networks": {"default": None}}
    if volume:
        config["volumes"] = [{"type": "volume", "source": volume, "target": "/data"}]
    if port:
        config["ports"] = [{"target": port, "published": str(port)}]
    return config, {"hosts": list(hosts)} if hosts else {}


def spec(**services):
    model = {"volumes": {key: {"name": f"shop_{key}"} for key in ("data", "other")}}
    return Revision(
        "shop",
        {name: Service(name, it[0], ServiceSettings(it[1])) for name, it in services.items()},
        model,
    )


def hosts_of(placement, name):
    return "".join(it["host"] for key, it in placement.items() if key.startswith(f"{name}:"))


def after(placement, live_hosts="abc"):
    slots = {Slot.from_key(key): it for key, it in placement.items() if it["host"] in live_hosts}
    ingress_slots = {slot.service: slot for slot, it in slots.items() if "door" in it}
    return CurrentPlacement(
        {slot: it["host"] for slot, it in slots.items()}, ingress_slots=ingress_slots
    )


def test_replicas_spread_evenly_and_stay_where_they_are():
    first = place(spec(api=service(4)), nodes("ab"), CurrentPlacement())
    assert hosts_of(first, "api") == "abab"

    def again(replicas, hosts):
        return hosts_of(
            place(spec(api=service(replicas)), nodes(hosts), after(first, hosts)), "api"
        )

    assert again(4, "ba") == "abab"
    assert again(5, "ab") == "ababa"
    assert again(4, "abc") == "abac"
    assert again(4, "b") == "bbbb"


@pytest.mark.parametrize(
    "tie", [{"volume": "data"}, {"network_mode": "service:db"}, {"volumes_from": ["db"]}]
)
def test_what_shares_data_or_a_namespace_shares_a_host(tie):
    wanted = spec(db=service(volume="data", hosts="b"), other=service(2, **tie))

    placement = place(wanted, nodes("ab"), CurrentPlacement())

    assert hosts_of(placement, "db") + hosts_of(placement, "other") == "bbb"


def test_a_slot_stays_with_its_data_even_with_no_ledger():
    current = CurrentPlacement(data={"shop_data": ["b"]})
    assert hosts_of(place(spec(db=service(volume="data")), nodes("ab"), current), "db") == "b"

    with pytest.raises(ConfigError, match="data of db is on b"):
        place(spec(db=service(volume="data", hosts="a")), nodes("ab"), current)


def test_a_name_resolves_to_another_host_only_if_no_replica_is_local():
    wanted = spec(db=service(expose=["5432"], hosts="a"), api=service(2, expose=["80"]))

    placement = place(wanted, nodes("ab"), CurrentPlacement())

    assert placement["db:1"]["door"] == {"address": "10.0.0.97", "ports": [[5432, 5432, "tcp"]]}
    assert {it["host"]: it["names"] for key, it in placement.items() if "api" in key} == {
        "a": {},
        "b": {"db": "10.0.0.97"},
    }
    assert [key for key, it in placement.items() if "door" in it] == ["db:1"]


def test_the_compose_name_of_an_ingress_replica_resolves_where_its_service_is_remote():
    apart = service(hosts="b")[0] | {"networks": {"other": None}}, {"hosts": ["b"]}
    wanted = spec(
        db=service(2, expose=["5432"], hosts="a"),
        api=service(2),
        own=service(hosts="b", extra_hosts=["shop-db-1=192.0.2.1"]),
        apart=apart,
    )
    current = CurrentPlacement({Slot("api", 1): "a"})
    placed = replace(wanted, placement=place(wanted, nodes("ab"), current))

    def extra_hosts(name, number=1):
        entry = placed.placement[Slot(name, number).key]
        config = with_placement_entry(placed, placed.services[name], entry).config
        return sorted(config.get("extra_hosts", []))

    assert extra_hosts("api", 2) == ["db=10.0.0.97", "shop-db-1=10.0.0.97"]
    assert extra_hosts("own") == ["db=10.0.0.97", "shop-db-1=192.0.2.1"]
    assert extra_hosts("api", 1) == extra_hosts("apart") == []
    assert placed.placement["api:2"] == {"host": "b", "names": {"db": "10.0.0.97"}}


@pytest.mark.parametrize(
    ("services", "reason"),
    [
        ({"api": service(3, port=80)}, "two replicas of api need port 80/tcp"),
        ({name: service(expose=["80"]) for name in "xyz"}, "both need port 80/tcp"),
        ({"api": service(hosts="z")}, "x-readyup.hosts names z"),
        (
            {"x": service(volume="data", hosts="a"), "y": service(volume="data", hosts="b")},
            "x and y share a volume",
        ),
    ],
)
def test_what_cannot_be_placed_is_refused_with_the_reason(services, reason):
    with pytest.raises(ConfigError, match=reason):
        place(spec(**services), nodes("ab"), CurrentPlacement())


def test_no_port_is_opened_on_a_host_with_no_private_address():
    public = [replace(node, private_address="") for node in nodes("ab")]
    with pytest.raises(ConfigError, match="a has no private address"):
        place(
            spec(db=service(expose=["80"], hosts="a"), api=service(2)), public, CurrentPlacement()
        )


def random_service(rng, hosts):
    return service(
        rng.choice([0, 1, 1, 2, 3]),
        volume=rng.choice([None, None, None, "data", "other"]),
        hosts=rng.choice([None, None, rng.sample(hosts, rng.randint(1, len(hosts)))]),
        **rng.choice([{}, {}, {"port": 80}, {"port": 81}]),
    )


def is_valid(wanted, hosts):
    """Check the placement rules without using the search. `hosts` gives each slot's host."""
    ports, volumes = Counter(), {}
    for slot, host in hosts.items():
        it = wanted.services[slot.service]
        if host not in (it.settings.hosts or host):
            return False
        ports.update((host, port) for port in it.host_ports)
        if any(volumes.setdefault(m["source"], host) != host for m in it.writable_mounts):
            return False
    return max(ports.values(), default=0) <= 1


def test_any_project_gets_a_valid_and_stable_placement_if_one_exists():
    outcomes = Counter()
    for seed in range(600):
        rng = random.Random(seed)
        names = list("abc"[: rng.randint(1, 3)])
        wanted = spec(**{f"s{n}": random_service(rng, names) for n in range(3)})
        slots = [slot for it in wanted.services.values() for slot in it.slots]
        try:
            placement = place(wanted, nodes(names), CurrentPlacement())
        except ConfigError:
            every = itertools.product(names, repeat=len(slots))
            assert not any(is_valid(wanted, dict(zip(slots, it, strict=True))) for it in every), (
                seed
            )
            outcomes["refused"] += 1
            continue
        outcomes["placed"] += 1
        assert is_valid(wanted, {slot: placement[slot.key]["host"] for slot in slots}), seed
        assert place(wanted, nodes(reversed(names)), after(placement)) == placement, seed
        for it in wanted.services.values():
            here = hosts_of(placement, it.name)
            if not (it.writable_mounts or it.host_ports):
                counts = [here.count(host) for host in (it.settings.hosts or names)]
                assert max(counts) - min(counts) <= 1, seed
            for slot in slots:
                entry = placement[slot.key]
                if it.host_ports and here and entry["host"] not in here:
                    assert chr(int(entry["names"][it.name].split(".")[-1])) in here, seed
    assert min(outcomes["placed"], outcomes["refused"]) > 100


def test_a_further_host_stays_unused_if_using_it_would_make_ports_clash():
    wanted = spec(
        one=service(volume="data", expose=["80"]),
        two=service(volume="other", expose=["80"]),
        api=service(2),
    )
    first = place(wanted, nodes("a"), CurrentPlacement())

    placement, warning = place_with_fallback(wanted, nodes("ab"), after(first))

    assert placement == first
    assert warning.startswith("No replica runs on b, because that would cause a port conflict: ")
    assert "both need port 80/tcp on a" in warning
    with pytest.raises(ConfigError, match="No placement on 2 hosts works"):
        place_with_fallback(spec(api=service(3, port=80)), nodes("ab"), after(first))
