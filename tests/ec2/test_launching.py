"""Tests of the requests that launch instances, and that an instance slot never gets two."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from readyup.providers.ec2.aws import keys
from readyup.providers.ec2.aws.client import MAX_API_LAG, AwsError
from readyup.providers.ec2.aws.launch import DeploymentClosedError
from readyup.providers.ec2.settings import InstanceSlot
from readyup.supervisor.errors import ConfigError, UnavailableError
from support.ec2 import REGION, tags_of

ONE = [InstanceSlot("shared-1", "t3.large")]
TWO = [*ONE, InstanceSlot("shared-2", "t3.large")]


def age_launches(resources):
    record = resources.parameters.read_deployment()
    for slot, launch in resources.parameters.read_launches(record).items():
        resources.parameters.write_launch(
            record, slot, replace(launch, started_at=time.time() - MAX_API_LAG)
        )


def test_a_region_and_an_instance_type_are_enough_to_launch_with_secure_defaults(
    cloud, resources, name
):
    ann = resources()
    launched = ann.ensure_instances([*ONE, InstanceSlot("arm", "t4g.small")])

    assert cloud.running() == launched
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
    assert keys.derive_public_key(key.read_bytes()) in cloud.user_data(launched["arm"])
    assert key.read_text().splitlines()[3] not in cloud.user_data(launched["arm"])
    assert ann.folder.names() == [key.name]


def test_the_users_own_aws_resources_are_used_and_not_deleted(cloud, resources, name, tmp_path):
    vpc = cloud.ec2.create_vpc(CidrBlock="10.9.0.0/16")["Vpc"]["VpcId"]
    subnet = cloud.ec2.create_subnet(VpcId=vpc, CidrBlock="10.9.0.0/24")["Subnet"]["SubnetId"]
    group = cloud.ec2.create_security_group(GroupName=name, Description="-", VpcId=vpc)["GroupId"]
    cloud.client("iam").create_instance_profile(InstanceProfileName=name)
    image = resources().images(ONE)["t3.large"].id
    pair = keys.new_login_key()
    (tmp_path / "key").write_text(pair.private)
    own = {"subnet": subnet, "security_groups": [group], "image": image, "instance_profile": name}
    ann = resources(**own, identity=str(tmp_path / "key"), spot=True, disk=100, ssh_from=[])

    [instance] = ann.ensure_instances(ONE).values()

    request = cloud.launches[instance]
    assert {
        "ImageId": image,
        "NetworkInterface.1.SubnetId": subnet,
        "NetworkInterface.1.SecurityGroupId.1": group,
        "NetworkInterface.1.AssociatePublicIpAddress": "true",
        "IamInstanceProfile.Name": name,
        "MetadataOptions.HttpPutResponseHopLimit": "2",
        "InstanceMarketOptions.SpotOptions.SpotInstanceType": "one-time",
        "BlockDeviceMapping.1.Ebs.VolumeSize": "100",
    }.items() <= request.items()
    assert ann.live()[0].spot
    assert pair.public in cloud.user_data(instance)
    assert "PRIVATE" not in json.dumps([it["Value"] for it in cloud.parameters(name)])
    with pytest.raises(ConfigError, match="accept only the `identity`"):
        resources("bob").identity()
    assert ann.delete_all().removed == {"instance": 1}
    assert cloud.ec2.describe_security_groups(GroupIds=[group])["SecurityGroups"]
    with pytest.raises(ConfigError, match=f"{group} is in {vpc}, but"):
        resources(security_groups=[group]).ensure_instances(ONE)


def test_bad_settings_are_refused_before_anything_is_created(cloud, resources, name):
    image = resources().images(ONE)["t3.large"].id
    for kind, settings, message in [
        ("t3.huge", {}, f"{REGION} has no instance type t3.huge"),
        ("t4g.small", {"image": image}, "is for x86_64, but t4g.small is arm64"),
        ("t3.large", {"image": "ami-00000000"}, "The AMI ami-00000000 does not exist"),
        ("t3.large", {"disk": 1}, "needs a `disk` of at least"),
        ("t3.large", {"subnet": "subnet-00000000"}, "Check `subnet` and `region`"),
        ("t3.large", {"security_groups": ["sg-00000000"]}, "Check `security_groups`"),
        ("t3.large", {"identity": "/no/such/key"}, "/no/such/key is not a readable private key"),
        ("t3.large", {"private_addresses": True, "ssh_from": []}, "set `ssh_from`"),
    ]:
        with pytest.raises(ConfigError, match=message):
            resources(**settings).ensure_instances([InstanceSlot("shared-1", kind)])
    cloud.assert_nothing_left(name)


def test_racing_operators_share_the_key_the_group_and_the_instances(cloud, resources, name):
    cloud.lag = 2
    ann, bob = resources("ann"), resources("bob")
    answer = cloud.hold("RunInstances")
    with ThreadPoolExecutor() as pool:
        first = pool.submit(ann.ensure_instances, TWO)
        assert answer.reached.wait(60)
        second = bob.ensure_instances(TWO)
        answer.release.set()
    assert first.result() == second == cloud.running()
    assert (len(cloud.launches), cloud.calls["RunInstances"]) == (2, 3)
    assert ann.identity().read_text() == bob.identity().read_text()
    assert (ann.requested_slots, bob.requested_slots) == ({"shared-1"}, {"shared-2"})

    cloud.ec2.terminate_instances(InstanceIds=list(second.values()))
    assert ann.delete_all().complete
    operators = [resources(f"operator-{n}") for n in range(4)]
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(lambda operator: operator.ensure_instances(TWO), operators))
    assert results == [cloud.running()] * 4
    assert (len(cloud.launches), len(cloud.groups(name))) == (4, 1)


def test_lost_responses_and_throttling_launch_no_second_instance(cloud, resources, name):
    cloud.lag = 3
    for action in ("RunInstances", "CreateSecurityGroup", "PutParameter"):
        cloud.fail(action, "InternalError", status=500, times=2, late=True)
    cloud.fail("AuthorizeSecurityGroupIngress", "InvalidGroup.NotFound", times=2)
    cloud.fail("DescribeInstances", "RequestLimitExceeded", status=503, times=2)
    cloud.fail("GetParameter", "ThrottlingException", times=2)
    ann = resources()

    launched = ann.ensure_instances(ONE)

    assert cloud.calls["RunInstances"] == 3
    assert resources("bob").ensure_instances(ONE) == launched == cloud.running()
    assert (len(cloud.launches), len(cloud.groups(name))) == (1, 1)


def test_a_launch_with_no_response_is_retried_with_the_same_parameters(cloud, resources):
    cloud.lag = 1000
    cloud.fail("RunInstances", "InternalError", status=500, late=True)
    with pytest.raises(AwsError, match="RunInstances"):
        resources().ensure_instances(ONE)
    cloud.clear_faults()

    assert resources(disk=99).ensure_instances(ONE) == cloud.running()
    assert len(cloud.launches) == 1


def test_a_replacement_instance_is_launched_with_a_new_client_token(cloud, resources):
    ann = resources()
    [first] = ann.ensure_instances(ONE).values()
    cloud.ec2.terminate_instances(InstanceIds=[first])
    [second] = resources("bob").ensure_instances(ONE).values()
    assert list(cloud.running().values()) == [second]

    # An hour later EC2 has forgotten the instance, and still remembers its token.
    cloud.ec2.terminate_instances(InstanceIds=[second])
    cloud.hide_instance(second)
    age_launches(ann)
    [third] = resources("eve").ensure_instances(ONE).values()

    assert list(cloud.running().values()) == [third]
    cloud.hide_instance(third, calls=2)
    age_launches(ann)
    assert list(ann.ensure_instances(ONE).values()) == [third]
    assert len(cloud.launches) == 3


@pytest.mark.parametrize(
    ("code", "status", "remedy"),
    [
        ("InsufficientInstanceCapacity", 500, "choose another `instance_type`"),
        ("VcpuLimitExceeded", 400, "has reached a quota"),
        ("UnauthorizedOperation", 403, "docs/reference/ec2.md has the IAM policy"),
    ],
)
def test_a_refused_launch_names_the_remedy_and_leaks_nothing(
    cloud, resources, name, code, status, remedy
):
    cloud.fail("RunInstances", code, status=status, skip=1)
    cloud.lag = 4
    ann = resources()
    with pytest.raises(AwsError, match=rf"RunInstances in {REGION} \({code}\).*{remedy}"):
        ann.ensure_instances(TWO)

    assert ann.delete_all().removed == {"instance": 1, "security group": 1}
    cloud.assert_nothing_left(name)
    assert ann.folder.names() == []


def test_a_launch_during_a_teardown_terminates_its_own_instance(cloud, resources, name):
    vpc = resources().security_group.find_vpc()
    group = cloud.ec2.create_security_group(GroupName=name, Description="-", VpcId=vpc)["GroupId"]
    ann, bob = resources(security_groups=[group]), resources("bob")
    answer = cloud.hold("RunInstances")
    with ThreadPoolExecutor() as pool:
        launch = pool.submit(ann.ensure_instances, TWO)
        assert answer.reached.wait(60)
        bob.parameters.close_deployment(bob.parameters.read_deployment())
        answer.release.set()
        with pytest.raises(DeploymentClosedError):
            launch.result()
    assert (len(cloud.launches), cloud.running()) == (1, {})
    assert bob.delete_all().complete
    with pytest.raises(DeploymentClosedError):
        ann.ensure_instances(ONE, ann.settings)
    cloud.assert_nothing_left(name)


def test_instances_whose_key_is_lost_can_still_be_taken_down(cloud, resources, name):
    ann = resources()
    ann.ensure_instances(ONE)
    cloud.ssm.delete_parameter(Name=ann.parameters.deployment_parameter)
    with pytest.raises(UnavailableError, match="`readyup down --volumes` terminates them"):
        resources().ensure_instances(ONE)
    assert resources().delete_all().removed == {"instance": 1, "security group": 1}
    cloud.assert_nothing_left(name)
