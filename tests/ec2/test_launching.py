"""What is asked of EC2, and that a seat never gets two instances."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from readyup.providers.ec2.aws import keys
from readyup.providers.ec2.aws.client import LAG, AwsError
from readyup.providers.ec2.aws.launch import ClosedError
from readyup.providers.ec2.settings import Seat
from readyup.supervisor.errors import ConfigError, UnavailableError
from support.ec2 import REGION, tags_of

ONE = [Seat("shared-1", "t3.large")]
TWO = [*ONE, Seat("shared-2", "t3.large")]


def age_claims(estate):
    charter = estate.register.charter()
    for seat, claim in estate.register.claims(charter).items():
        estate.register.record(charter, seat, replace(claim, since=time.time() - LAG))


def test_a_region_and_a_type_are_enough(cloud, estate, name):
    ann = estate()
    filled = ann.provide([*ONE, Seat("arm", "t4g.small")])

    assert cloud.running() == filled
    [group] = cloud.groups(name)
    for described, cpu in zip(cloud.instances("running"), ("x86_64", "arm64"), strict=True):
        [image] = cloud.ec2.describe_images(ImageIds=[described["ImageId"]])["Images"]
        assert (image["Architecture"], image["Name"][:6]) == (cpu, "al2023")
        assert described["MetadataOptions"]["HttpTokens"] == "required"
        assert described["MetadataOptions"]["HttpPutResponseHopLimit"] == 1
        assert [it["GroupId"] for it in described["SecurityGroups"]] == [group["GroupId"]]
        [disk] = [it["Ebs"] for it in described["BlockDeviceMappings"]]
        [volume] = cloud.ec2.describe_volumes(VolumeIds=[disk["VolumeId"]])["Volumes"]
        assert (volume["Encrypted"], volume["Size"], disk["DeleteOnTermination"]) == (
            True,
            30,
            True,
        )
        assert tags_of(described)["readyup:project"] == tags_of(volume)["readyup:project"] == name
    assert cloud.calls["CreateTags"] == 0
    assert len({tags_of(it)["readyup:boot-key"] for it in cloud.instances("running")}) == 2
    kinds = {it["Name"].rpartition("/")[2]: it["Type"] for it in cloud.parameters(name)}
    assert kinds["charter"] == "SecureString"
    key = ann.identity()
    assert key.stat().st_mode & 0o777 == 0o600
    assert keys.public_half(key.read_bytes()) in cloud.user_data(filled["arm"])
    assert key.read_text().splitlines()[3] not in cloud.user_data(filled["arm"])
    assert ann.folder.names() == [key.name]


def test_the_users_own_parts_are_used_and_survive(cloud, estate, name, tmp_path):
    vpc = cloud.ec2.create_vpc(CidrBlock="10.9.0.0/16")["Vpc"]["VpcId"]
    subnet = cloud.ec2.create_subnet(VpcId=vpc, CidrBlock="10.9.0.0/24")["Subnet"]["SubnetId"]
    group = cloud.ec2.create_security_group(GroupName=name, Description="-", VpcId=vpc)["GroupId"]
    cloud.client("iam").create_instance_profile(InstanceProfileName=name)
    image = estate().images(ONE)["t3.large"].id
    pair = keys.new_login_key()
    (tmp_path / "key").write_text(pair.private)
    own = {"subnet": subnet, "security_groups": [group], "image": image, "instance_profile": name}
    ann = estate(**own, identity=str(tmp_path / "key"), spot=True, disk=100, ssh_from=[])

    [instance] = ann.provide(ONE).values()

    asked = cloud.launches[instance]
    assert {
        "ImageId": image,
        "NetworkInterface.1.SubnetId": subnet,
        "NetworkInterface.1.SecurityGroupId.1": group,
        "NetworkInterface.1.AssociatePublicIpAddress": "true",
        "IamInstanceProfile.Name": name,
        "MetadataOptions.HttpPutResponseHopLimit": "2",
        "InstanceMarketOptions.SpotOptions.SpotInstanceType": "one-time",
        "BlockDeviceMapping.1.Ebs.VolumeSize": "100",
    }.items() <= asked.items()
    assert ann.live()[0].spot
    assert pair.public in cloud.user_data(instance)
    assert "PRIVATE" not in json.dumps([it["Value"] for it in cloud.parameters(name)])
    with pytest.raises(ConfigError, match="accept only the `identity`"):
        estate("bob").identity()
    assert ann.dismantle().removed == {"instance": 1}
    assert cloud.ec2.describe_security_groups(GroupIds=[group])["SecurityGroups"]
    with pytest.raises(ConfigError, match=f"{group} is in {vpc}, but"):
        estate(security_groups=[group]).provide(ONE)


def test_bad_settings_are_refused_before_anything_is_made(cloud, estate, name):
    image = estate().images(ONE)["t3.large"].id
    for kind, settings, message in [
        ("t3.huge", {}, f"{REGION} has no instance type t3.huge"),
        ("t4g.small", {"image": image}, "is for x86_64, but t4g.small is arm64"),
        ("t3.large", {"image": "ami-00000000"}, "sees no image ami-00000000"),
        ("t3.large", {"disk": 1}, "needs a `disk` of at least"),
        ("t3.large", {"subnet": "subnet-00000000"}, "Check `subnet` and `region`"),
        ("t3.large", {"security_groups": ["sg-00000000"]}, "Check `security_groups`"),
        ("t3.large", {"identity": "/no/such/key"}, "/no/such/key is not a readable private key"),
        ("t3.large", {"private_addresses": True, "ssh_from": []}, "set `ssh_from`"),
    ]:
        with pytest.raises(ConfigError, match=message):
            estate(**settings).provide([Seat("shared-1", kind)])
    cloud.assert_nothing_left(name)


def test_racing_operators_share_the_key_the_group_and_the_instances(cloud, estate, name):
    cloud.lag = 2
    ann, bob = estate("ann"), estate("bob")
    answer = cloud.hold("RunInstances")
    with ThreadPoolExecutor() as pool:
        first = pool.submit(ann.provide, TWO)
        assert answer.reached.wait(60)
        second = bob.provide(TWO)
        answer.release.set()
    assert first.result() == second == cloud.running()
    assert (len(cloud.launches), cloud.calls["RunInstances"]) == (2, 3)
    assert ann.identity().read_text() == bob.identity().read_text()
    assert (ann.attempted, bob.attempted) == ({"shared-1"}, {"shared-2"})

    cloud.ec2.terminate_instances(InstanceIds=list(second.values()))
    assert ann.dismantle().complete
    operators = [estate(f"operator-{n}") for n in range(4)]
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(lambda operator: operator.provide(TWO), operators))
    assert results == [cloud.running()] * 4
    assert (len(cloud.launches), len(cloud.groups(name))) == (4, 1)


def test_lost_answers_and_throttling_make_no_second_instance(cloud, estate, name):
    cloud.lag = 3
    for action in ("RunInstances", "CreateSecurityGroup", "PutParameter"):
        cloud.fail(action, "InternalError", status=500, times=2, late=True)
    cloud.fail("AuthorizeSecurityGroupIngress", "InvalidGroup.NotFound", times=2)
    cloud.fail("DescribeInstances", "RequestLimitExceeded", status=503, times=2)
    cloud.fail("GetParameter", "ThrottlingException", times=2)
    ann = estate()

    filled = ann.provide(ONE)

    assert cloud.calls["RunInstances"] == 3
    assert estate("bob").provide(ONE) == filled == cloud.running()
    assert (len(cloud.launches), len(cloud.groups(name))) == (1, 1)


def test_a_launch_with_no_answer_is_repeated_exactly(cloud, estate):
    cloud.lag = 1000
    cloud.fail("RunInstances", "InternalError", status=500, late=True)
    with pytest.raises(AwsError, match="RunInstances"):
        estate().provide(ONE)
    cloud.mend()

    assert estate(disk=99).provide(ONE) == cloud.running()
    assert len(cloud.launches) == 1


def test_a_seat_is_refilled_with_a_new_token(cloud, estate):
    ann = estate()
    [first] = ann.provide(ONE).values()
    cloud.ec2.terminate_instances(InstanceIds=[first])
    [second] = estate("bob").provide(ONE).values()
    assert list(cloud.running().values()) == [second]

    # An hour later EC2 has forgotten the instance, and still remembers its token.
    cloud.ec2.terminate_instances(InstanceIds=[second])
    cloud.conceal(second)
    age_claims(ann)
    [third] = estate("eve").provide(ONE).values()

    assert list(cloud.running().values()) == [third]
    cloud.conceal(third, calls=2)
    age_claims(ann)
    assert list(ann.provide(ONE).values()) == [third]
    assert len(cloud.launches) == 3


@pytest.mark.parametrize(
    ("code", "status", "remedy"),
    [
        ("InsufficientInstanceCapacity", 500, "choose another `instance_type`"),
        ("VcpuLimitExceeded", 400, "quota of the account"),
        ("UnauthorizedOperation", 403, "docs/ec2.md has the policy"),
    ],
)
def test_a_refused_launch_names_the_remedy_and_leaks_nothing(
    cloud, estate, name, code, status, remedy
):
    cloud.fail("RunInstances", code, status=status, skip=1)
    cloud.lag = 4
    ann = estate()
    with pytest.raises(AwsError, match=rf"RunInstances in {REGION} \({code}\).*{remedy}"):
        ann.provide(TWO)

    assert ann.dismantle().removed == {"instance": 1, "security group": 1}
    cloud.assert_nothing_left(name)
    assert ann.folder.names() == []


def test_a_launch_that_crosses_a_teardown_ends_its_own_instance(cloud, estate, name):
    vpc = estate().firewall.network()
    group = cloud.ec2.create_security_group(GroupName=name, Description="-", VpcId=vpc)["GroupId"]
    ann, bob = estate(security_groups=[group]), estate("bob")
    answer = cloud.hold("RunInstances")
    with ThreadPoolExecutor() as pool:
        launch = pool.submit(ann.provide, TWO)
        assert answer.reached.wait(60)
        bob.register.close(bob.register.charter())
        answer.release.set()
        with pytest.raises(ClosedError):
            launch.result()
    assert (len(cloud.launches), cloud.running()) == (1, {})
    assert bob.dismantle().complete
    with pytest.raises(ClosedError):
        ann.provide(ONE, ann.settings)
    cloud.assert_nothing_left(name)


def test_instances_whose_key_is_lost_can_still_be_taken_down(cloud, estate, name):
    ann = estate()
    ann.provide(ONE)
    cloud.ssm.delete_parameter(Name=ann.register.charter_name)
    with pytest.raises(UnavailableError, match="`readyup down --volumes` terminates them"):
        estate().provide(ONE)
    assert estate().dismantle().removed == {"instance": 1, "security group": 1}
    cloud.assert_nothing_left(name)
