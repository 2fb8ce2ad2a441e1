"""Tests that an EC2 teardown is verified, reports what is left, and can be resumed."""

from dataclasses import replace

import pytest

from readyup import IncompleteError
from readyup.providers.ec2.aws.client import AwsError
from readyup.providers.ec2.host_set import Ec2HostSet
from readyup.providers.ec2.infrastructure import Ec2Infrastructure
from readyup.providers.ec2.placement import Ec2Placement
from readyup.providers.ec2.resources import AwsResources
from readyup.providers.ec2.settings import InstanceSlot
from readyup.supervisor.backend.context import Context

TWO = [InstanceSlot("shared-1", "t3.large"), InstanceSlot("shared-2", "t3.large")]


def test_a_teardown_completes_despite_faults_and_an_interrupt_and_keeps_other_targets(
    cloud, resources, name
):
    ann = resources()
    other = AwsResources(
        replace(ann.owner, target="staging"), ann.settings, resources("other").folder
    )
    other_instances = other.ensure_instances([InstanceSlot("other", "t3.large")])
    cloud.lag = 5
    ann.ensure_instances(TWO)
    cloud.fail("TerminateInstances", "RequestLimitExceeded", status=503, times=2)
    cloud.fail("DeleteSecurityGroup", "DependencyViolation", times=3)
    ann.aws.cancel.set()

    result = ann.delete_all()

    assert result.summary == "Removed 2 instances and 1 security group; nothing is left."
    assert cloud.calls["DeleteSecurityGroup"] == 4
    assert cloud.running() == other_instances
    assert other.delete_all().complete
    cloud.assert_nothing_left(name)


@pytest.mark.parametrize("own_group", [False, True])
def test_a_teardown_waits_for_the_instance_of_a_launch_that_got_no_response(
    cloud, resources, name, own_group
):
    group = {"GroupName": name, "Description": "-", "VpcId": resources().security_group.find_vpc()}
    group_id = cloud.ec2.create_security_group(**group)["GroupId"]
    groups = [group_id] if own_group else []
    cloud.lag = 5
    cloud.fail("RunInstances", "InternalError", status=500, late=True)
    with pytest.raises(AwsError):
        resources(security_groups=groups).ensure_instances(TWO)

    assert resources("bob").delete_all().removed["instance"] == 1
    cloud.assert_nothing_left(name)


def test_what_is_left_is_named_and_the_next_teardown_removes_it(cloud, resources, name):
    first, second = resources().ensure_instances(TWO).values()
    [group] = cloud.groups(name)
    cloud.fail("TerminateInstances", "OperationNotPermitted", times=1)

    result = resources().delete_all()

    [left] = cloud.running().values()
    assert left == min(first, second)
    assert not result.complete
    assert f"instance {left} (AWS refused TerminateInstances" in result.summary

    cloud.fail("DeleteSecurityGroup", "DependencyViolation")
    [left] = resources(instance_timeout=1).delete_all().left
    assert left.startswith(f"security group {group['GroupId']} (DependencyViolation")

    cloud.clear_faults()
    assert resources("bob").delete_all().complete
    cloud.assert_nothing_left(name)


def test_terminating_one_instance_slot_keeps_the_others(cloud, resources):
    launched = resources().ensure_instances(TWO)
    assert resources().terminate_slots(["shared-2"]).removed == {"instance": 1}
    assert cloud.running() == {"shared-1": launched["shared-1"]}


def test_down_with_volumes_terminates_instances_whose_ledger_may_not_be_written(
    cloud, resources, name
):
    def lost_link():
        raise IncompleteError("The link dropped.")

    ann, warnings = resources(), []
    ann.ensure_instances(TWO)
    host_set = Ec2HostSet(ann)
    # The mock's instances have no address, so this stands in for a connection to one.
    host_set.hosts, host_set.discover = {"i-1": None}, lambda **options: None
    infrastructure = Ec2Infrastructure(None, Ec2Placement(host_set, lambda: None), None)
    context = Context(name, None, None, warnings.append)

    result = infrastructure.down(context, True, lost_link)

    assert result.complete
    assert (
        "Terminating the instances without stopping their containers first. The link dropped."
        in warnings[0].text
    )
    cloud.assert_nothing_left(name)
