"""A teardown is verified, says what is left, and can be taken up again."""

from dataclasses import replace

import pytest

from readyup.providers.ec2.aws.client import AwsError
from readyup.providers.ec2.resources import Estate
from readyup.providers.ec2.settings import Seat

TWO = [Seat("shared-1", "t3.large"), Seat("shared-2", "t3.large")]


def test_it_runs_through_faults_and_an_interrupt_and_spares_other_targets(cloud, estate, name):
    ann = estate()
    other = Estate(replace(ann.owner, target="staging"), ann.settings, estate("other").folder)
    spared = other.provide([Seat("spared", "t3.large")])
    cloud.lag = 5
    ann.provide(TWO)
    cloud.fail("TerminateInstances", "RequestLimitExceeded", status=503, times=2)
    cloud.fail("DeleteSecurityGroup", "DependencyViolation", times=3)
    ann.aws.cancel.set()

    result = ann.dismantle()

    assert result.summary == "Removed 2 instances and 1 security group; nothing is left."
    assert cloud.calls["DeleteSecurityGroup"] == 4
    assert cloud.running() == spared
    assert other.dismantle().complete
    cloud.assert_nothing_left(name)


@pytest.mark.parametrize("own_group", [False, True])
def test_an_instance_from_a_launch_with_no_answer_is_waited_for(cloud, estate, name, own_group):
    group = {"GroupName": name, "Description": "-", "VpcId": estate().firewall.network()}
    groups = [cloud.ec2.create_security_group(**group)["GroupId"]] * own_group
    cloud.lag = 5
    cloud.fail("RunInstances", "InternalError", status=500, late=True)
    with pytest.raises(AwsError):
        estate(security_groups=groups).provide(TWO)

    assert estate("bob").dismantle().removed["instance"] == 1
    cloud.assert_nothing_left(name)


def test_what_is_left_is_named_and_the_next_command_finishes(cloud, estate, name):
    first, second = estate().provide(TWO).values()
    [group] = cloud.groups(name)
    cloud.fail("TerminateInstances", "OperationNotPermitted", times=1)

    result = estate().dismantle()

    [left] = cloud.running().values()
    assert left == min(first, second)
    assert not result.complete
    assert f"instance {left} (AWS refused TerminateInstances" in result.summary

    cloud.fail("DeleteSecurityGroup", "DependencyViolation")
    [left] = estate(instance_timeout=1).dismantle().left
    assert left.startswith(f"security group {group['GroupId']} (DependencyViolation")

    cloud.mend()
    assert estate("bob").dismantle().complete
    cloud.assert_nothing_left(name)


def test_one_seat_is_retired_alone(cloud, estate):
    filled = estate().provide(TWO)
    assert estate().retire(["shared-2"]).removed == {"instance": 1}
    assert cloud.running() == {"shared-1": filled["shared-1"]}
