"""Tests of AWS credentials, IAM permissions and `doctor`'s checks."""

import re

import pytest

from readyup.providers.ec2.aws.client import AwsError
from readyup.providers.ec2.doctor import run_checks
from readyup.providers.ec2.settings import InstanceSlot
from support.ec2 import documented_actions
from support.standins import ROOT

ONE = [InstanceSlot("shared-1", "t3.large")]


def problems(resources):
    return {it.subject: it.text for it in run_checks(resources, ONE) if it.level != "ok"}


def test_the_documented_policy_names_exactly_the_calls_in_the_code():
    files = [*(ROOT / "providers/ec2").rglob("*.py"), *(ROOT / "library").glob("ec2_*.py")]
    source = re.sub(r"^from .*", "", "".join(file.read_text() for file in files), flags=re.M)
    calls = re.findall(r"\b(ec2|ssm)\.([a-z]+(?:_[a-z]+)+)", source)
    actions = {f"{service}:{method.title().replace('_', '')}" for service, method in calls}
    assert actions == documented_actions()


def test_doctor_changes_nothing_and_names_each_missing_permission(cloud, resources, name):
    assert problems(resources()) == {}
    assert cloud.calls["RunInstances"] == 1
    cloud.assert_nothing_left(name)

    launched = resources().ensure_instances(ONE)
    before = cloud.groups(name)
    assert problems(resources()) == {}
    assert (cloud.running(), cloud.groups(name)) == (launched, before)

    cloud.denied = {"RunInstances", "TerminateInstances", "CreateTags", "GetParametersByPath"}
    cloud.ec2.stop_instances(InstanceIds=list(launched.values()))
    found = problems(resources())
    assert "refused RunInstances" in found["launch"]
    assert "refused GetParametersByPath" in found["key"]
    assert "denies ec2:CreateTags and ec2:TerminateInstances" in found["permissions"]
    assert f"{launched['shared-1']} (shared-1) is stopped" in found["instance"]


def test_errors_in_the_credentials_or_the_endpoint_are_explained(cloud, resources, monkeypatch):
    cloud.fail("DescribeInstances", "AuthFailure", status=401)
    assert "sign in again" in problems(resources())["aws"]
    assert cloud.calls["DescribeInstances"] == 1

    cloud.close()
    with pytest.raises(AwsError, match="AWS did not answer DescribeInstances"):
        resources().live()

    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    assert "Unable to locate credentials. Set AWS_PROFILE" in problems(resources())["aws"]

    monkeypatch.setenv("AWS_PROFILE", "nobody")
    assert "(nobody) could not be found" in problems(resources())["aws"]
