"""Tests with an AWS that forgets ended instances, and that shows changes late."""

import re

import pytest

from readyup.providers.ec2.aws import parameters
from readyup.providers.ec2.aws.client import AwsError
from readyup.providers.ec2.aws.launch import DeploymentClosedError
from readyup.providers.ec2.aws.parameter_store import RevisionDigest
from readyup.providers.ec2.settings import InstanceSlot
from support.standins import ROOT

ONE = [InstanceSlot("shared-1", "t3.large")]


@pytest.fixture
def stale(cloud, monkeypatch):
    """After each change, reads of the parameter go back and forth between old and new."""
    cloud.stale_reads = [True, False, True]
    monkeypatch.setattr(parameters, "SETTLE_TIME", 600)


def test_after_the_ttl_a_project_can_be_launched_again_and_taken_down(cloud, resources, name):
    first = resources(ttl=600).ensure_instances(ONE)
    cloud.age_out(name)
    assert resources().terminate_slots(["shared-1"]).complete

    assert resources(ttl=600).ensure_instances(ONE) == cloud.running() != first
    cloud.age_out(name)

    assert resources("bob").delete_all().summary == "Removed 1 security group; nothing is left."
    cloud.assert_nothing_left(name)


@pytest.mark.parametrize("unlisted_for", [0, pytest.param(3, marks=pytest.mark.long)])
def test_a_denial_for_a_live_instance_is_an_error(cloud, resources, name, unlisted_for):
    [instance] = resources().ensure_instances(ONE).values()
    cloud.denied.add("TerminateInstances")
    cloud.hide_instance(instance, unlisted_for)

    result = resources().delete_all()

    assert not result.complete
    assert f"instance {instance} (AWS refused TerminateInstances" in result.summary
    assert cloud.parameters(name)
    cloud.clear_faults()
    assert resources().delete_all().complete


@pytest.mark.long
def test_a_denial_to_delete_a_group_counts_only_if_the_group_exists(cloud, resources, name):
    resources().ensure_instances(ONE)
    cloud.denied.add("DeleteSecurityGroup")
    assert "AWS refused DeleteSecurityGroup" in resources().delete_all().summary

    cloud.clear_faults()
    cloud.fail("DeleteSecurityGroup", "InternalError", status=500, times=1, late=True)
    assert resources().delete_all().complete
    cloud.assert_nothing_left(name)


def test_every_read_shows_the_changes_of_this_machines_commands(cloud, resources, name, stale):
    launched = resources().ensure_instances(ONE)

    assert resources().recorded_instance_ids() == set(launched.values())
    assert resources().ensure_instances(ONE) == launched
    assert cloud.calls["RunInstances"] == 1
    deployment = resources().parameters.read_deployment()
    for digest in map(RevisionDigest, "ab"):
        resources().parameters.write_revision_digest(deployment, digest)
        assert resources().parameters.read_revision_digest(deployment) == digest
    resources().parameters.close_deployment(deployment)
    with pytest.raises(DeploymentClosedError):
        resources().ensure_instances(ONE)

    assert resources().delete_all().complete
    assert resources().parameters.read_deployment() is None
    assert resources().parameters.read_launches(deployment) == {}
    cloud.assert_nothing_left(name)


@pytest.mark.long
def test_another_operator_waits_for_the_record_of_new_instances(cloud, resources, stale):
    cloud.stale_reads = ()
    launched = resources("ann").ensure_instances(ONE)
    cloud.make_stale(resources().parameters.deployment_parameter, [True, True, False, True])

    assert resources("bob").identity().read_text() == resources("ann").identity().read_text()
    cloud.make_stale(resources().parameters.deployment_parameter, [True, True, False, True])
    assert resources("eve").ensure_instances(ONE) == launched


@pytest.mark.long
def test_a_real_deletion_counts_once_the_time_has_passed(cloud, resources, monkeypatch):
    monkeypatch.setattr(parameters, "SETTLE_TIME", 1)
    store = resources().parameters
    store.create_deployment(with_key=False)
    cloud.ssm.delete_parameter(Name=store.deployment_parameter)

    assert store.read_deployment() is None


def test_a_deleted_name_is_not_used_again_at_once(cloud, resources, monkeypatch):
    first, second = resources().parameters, resources().parameters
    monkeypatch.setattr(parameters, "SETTLE_TIME", 1)
    old = first.create_deployment(with_key=False)
    first.delete_deployment(old.deployment_id)

    new = second.create_deployment(with_key=False)

    (deleted, deletion, _), (created, creation, _) = cloud.times_of_changes[-2:]
    assert (deletion, creation) == ("DeleteParameter", "PutParameter")
    assert created - deleted >= 1
    assert new != old


def test_the_free_plan_allows_the_manuals_example_and_a_refusal_names_a_type(cloud, resources):
    cloud.is_on_free_plan = True
    types = re.findall(r"instance_type: ([\w.-]+)", (ROOT / "docs/reference/ec2.md").read_text())
    slots = [InstanceSlot(f"shared-{n}", it) for n, it in enumerate(types)]

    assert len(resources().ensure_instances(slots)) == 2
    with pytest.raises(AwsError, match=r"free plan: choose .* m7i-flex\.large"):
        resources().ensure_instances([InstanceSlot("large", "t3.large")])


@pytest.mark.long
def test_a_project_is_deployed_again_and_taken_down_after_its_ttl(ec2_project):
    project, cloud = ec2_project, ec2_project.cloud
    cloud.stale_reads = [True]
    project.target["ttl"] = "10m"
    project.compose(web=project.shell("echo up; sleep 600", ready={"log": "up"}))
    project.deploy()
    cloud.stale_reads = ()
    cloud.age_out(project.name)

    project.deploy()
    assert project.status()["ready"]
    cloud.age_out(project.name)

    project.down()
    project.assert_nothing_left()
