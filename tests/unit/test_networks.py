"""Which addresses must be taken to get a chosen one, and which settings of a network differ."""

import pytest

from readyup.providers.docker.addresses import addresses_to_occupy
from readyup.providers.docker.network_settings import differing_keys
from readyup.supervisor.model.replica import AddressRequest

POOL = {"Subnet": "10.0.0.0/24", "Gateway": "10.0.0.1"}
PLAIN = {"Driver": "bridge", "Internal": False, "IPAM": {"Driver": "default", "Config": [POOL]}}


def to_occupy(taken, wanted=None, reserved=(), own=None, pool=POOL, driver="bridge"):
    members = {n: {"IPv4Address": f"10.0.0.{n}/24"} for n in taken}
    network = {"Name": "net", "Driver": driver, "IPAM": {"Config": [pool]}, "Containers": members}
    request = AddressRequest(
        {"net": f"10.0.0.{wanted}"} if wanted else {}, frozenset(f"10.0.0.{n}" for n in reserved)
    )
    found = addresses_to_occupy(network, request, f"10.0.0.{own}" if own else "")
    return found and [int(it.rpartition(".")[2]) for it in found]


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"taken": [2], "wanted": 3}, []),
        ({"taken": [3], "wanted": 5}, [2, 4]),
        ({"taken": [2, 4], "wanted": 4, "own": 4}, [3]),
        ({"taken": [2], "reserved": [3, 4, 6]}, [3, 4]),
        ({"taken": [2, 5], "wanted": 5, "reserved": [3]}, [3]),
        ({"taken": [], "wanted": 3, "pool": {"Subnet": "10.0.0.0/24"}}, [2]),
        ({"taken": [], "wanted": 4, "pool": POOL | {"AuxiliaryAddresses": {"a": "10.0.0.2"}}}, [3]),
        ({"taken": [], "wanted": 129, "pool": POOL | {"IPRange": "10.0.0.128/25"}}, [128]),
        ({"taken": [100], "wanted": 100, "own": 100}, None),
        ({"taken": [], "wanted": 3, "driver": "overlay"}, None),
    ],
)
def test_the_free_addresses_before_the_wanted_one_are_taken(keys, expected):
    assert to_occupy(**keys) == expected


def pools(*subnets):
    return {"IPAM": {"Driver": "default", "Config": [{"Subnet": it} for it in subnets]}}


ICC = {"Options": {"com.docker.network.bridge.enable_icc": "false"}}


@pytest.mark.parametrize(
    ("actual", "wanted", "earlier", "keys"),
    [
        ({}, {"Internal": True}, {}, ["`internal`"]),
        ({"Internal": True}, {}, {"Internal": True}, ["`internal`"]),
        ({}, pools("10.9.0.0/24"), {}, ["`ipam`"]),
        ({}, {}, pools("10.0.0.0/24"), ["`ipam`"]),
        (ICC, {}, ICC, ["`driver_opts`"]),
        ({}, {"Driver": "macvlan"} | ICC, {}, ["`driver`", "`driver_opts`"]),
        # The network is already as the file now says.
        ({}, {"Driver": "bridge", "Internal": False} | pools("10.0.0.0/24"), {}, []),
        ({}, {}, {"Internal": True}, []),
        # The engine's own defaults.
        ({"EnableIPv6": True, "Options": {"com.docker.network.driver.mtu": "1400"}}, {}, {}, []),
    ],
)
def test_a_setting_differs_if_it_was_added_changed_or_removed(actual, wanted, earlier, keys):
    assert differing_keys(PLAIN | actual, wanted, earlier) == keys
