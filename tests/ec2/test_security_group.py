"""Tests of the rules in the security group that readyup manages."""

import pytest

from readyup.providers.ec2.settings import InstanceSlot
from readyup.supervisor.errors import UnavailableError

ONE = [InstanceSlot("shared-1", "t3.large")]


def ingress_rules(cloud, name):
    [group] = cloud.groups(name)
    return {
        (rule["IpProtocol"], rule.get("FromPort"), source.replace(group["GroupId"], "itself"))
        for rule in group["IpPermissions"]
        for entry in rule["IpRanges"] + rule["Ipv6Ranges"] + rule["UserIdGroupPairs"]
        for source in [entry.get("CidrIp") or entry.get("CidrIpv6") or entry["GroupId"]]
    }


def test_the_rules_match_the_file_and_manually_added_rules_are_kept(cloud, resources, name):
    resources().ensure_instances(ONE)
    base_rules = {("-1", None, "itself"), ("tcp", 22, "198.51.100.0/24")}
    assert ingress_rules(cloud, name) == base_rules

    ingress = [{"port": 8080}, {"port": 53, "protocol": "udp", "from": ["0.0.0.0/0", "::/0"]}]
    resources(ingress=ingress).update_ingress_rules(revoke_unwanted=True)
    more = {("tcp", 8080, "198.51.100.0/24"), ("udp", 53, "0.0.0.0/0"), ("udp", 53, "::/0")}
    assert ingress_rules(cloud, name) == base_rules | more

    by_hand = {"IpProtocol": "tcp", "FromPort": 9, "ToPort": 9, "CidrIp": "10.0.0.0/8"}
    cloud.ec2.authorize_security_group_ingress(GroupId=cloud.groups(name)[0]["GroupId"], **by_hand)
    resources().update_ingress_rules(revoke_unwanted=True)
    assert ingress_rules(cloud, name) == base_rules | {("tcp", 9, "10.0.0.0/8")}


def test_ssh_is_allowed_from_each_operators_own_address_by_default(
    cloud, resources, name, monkeypatch
):
    def ssh_sources():
        return {source for _, port, source in ingress_rules(cloud, name) if port == 22}

    def operator_at(user, address):
        monkeypatch.setenv("LOGNAME", user)
        cloud.address = address
        return resources(user, ssh_from=[])

    with pytest.raises(UnavailableError, match=r"could not be read .* Set `ssh_from`"):
        operator_at("ann", "203.0.113.7").ensure_instances(ONE)
    monkeypatch.setenv("READYUP_ADDRESS_URL", f"{cloud.url}/address")
    with pytest.raises(UnavailableError, match="could not be read"):
        operator_at("ann", "0.0.0.0/0").ensure_instances(ONE)
    cloud.assert_nothing_left(name)

    operator_at("ann", "203.0.113.7").ensure_instances(ONE)
    operator_at("bob", "203.0.113.8").update_ingress_rules(revoke_unwanted=True)
    assert ssh_sources() == {"203.0.113.7/32", "203.0.113.8/32"}
    operator_at("ann", "203.0.113.9").update_ingress_rules(revoke_unwanted=True)
    assert ssh_sources() == {"203.0.113.9/32", "203.0.113.8/32"}
    resources().update_ingress_rules(revoke_unwanted=True)
    assert ssh_sources() == {"198.51.100.0/24"}
