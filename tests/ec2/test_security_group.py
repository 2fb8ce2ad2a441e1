import pytest

from readyup.providers.ec2.settings import Seat
from readyup.supervisor.errors import UnavailableError

ONE = [Seat("shared-1", "t3.large")]


def openings(cloud, name):
    [group] = cloud.groups(name)
    return {
        (rule["IpProtocol"], rule.get("FromPort"), source.replace(group["GroupId"], "itself"))
        for rule in group["IpPermissions"]
        for entry in rule["IpRanges"] + rule["Ipv6Ranges"] + rule["UserIdGroupPairs"]
        for source in [entry.get("CidrIp") or entry.get("CidrIpv6") or entry["GroupId"]]
    }


def test_the_group_follows_the_file_and_keeps_rules_made_by_hand(cloud, estate, name):
    estate().provide(ONE)
    least = {("-1", None, "itself"), ("tcp", 22, "198.51.100.0/24")}
    assert openings(cloud, name) == least

    ingress = [{"port": 8080}, {"port": 53, "protocol": "udp", "from": ["0.0.0.0/0", "::/0"]}]
    estate(ingress=ingress).admit(exactly=True)
    more = {("tcp", 8080, "198.51.100.0/24"), ("udp", 53, "0.0.0.0/0"), ("udp", 53, "::/0")}
    assert openings(cloud, name) == least | more

    by_hand = {"IpProtocol": "tcp", "FromPort": 9, "ToPort": 9, "CidrIp": "10.0.0.0/8"}
    cloud.ec2.authorize_security_group_ingress(GroupId=cloud.groups(name)[0]["GroupId"], **by_hand)
    estate().admit(exactly=True)
    assert openings(cloud, name) == least | {("tcp", 9, "10.0.0.0/8")}


def test_each_operators_own_address_is_let_in_by_default(cloud, estate, name, monkeypatch):
    def ssh_sources():
        return {source for _, port, source in openings(cloud, name) if port == 22}

    def arrive(user, address):
        monkeypatch.setenv("LOGNAME", user)
        cloud.address = address
        return estate(user, ssh_from=[])

    with pytest.raises(UnavailableError, match=r"could not be learnt .* Set `ssh_from`"):
        arrive("ann", "203.0.113.7").provide(ONE)
    monkeypatch.setenv("READYUP_ADDRESS_URL", f"{cloud.url}/address")
    with pytest.raises(UnavailableError, match="could not be learnt"):
        arrive("ann", "0.0.0.0/0").provide(ONE)
    cloud.assert_nothing_left(name)

    arrive("ann", "203.0.113.7").provide(ONE)
    arrive("bob", "203.0.113.8").admit(exactly=True)
    assert ssh_sources() == {"203.0.113.7/32", "203.0.113.8/32"}
    arrive("ann", "203.0.113.9").admit(exactly=True)
    assert ssh_sources() == {"203.0.113.9/32", "203.0.113.8/32"}
    estate().admit(exactly=True)
    assert ssh_sources() == {"198.51.100.0/24"}
