"""Credentials, permissions and `doctor`'s checks."""

import re

import pytest

from readyup.providers.ec2.aws.client import AwsError
from readyup.providers.ec2.doctor import examine
from readyup.providers.ec2.settings import Seat
from support.ec2 import documented_actions
from support.standins import ROOT

ONE = [Seat("shared-1", "t3.large")]


def problems(estate):
    return {it.subject: it.text for it in examine(estate, ONE) if it.level != "ok"}


def test_the_documented_policy_names_exactly_the_calls_in_the_code():
    files = [*(ROOT / "providers/ec2").rglob("*.py"), *(ROOT / "library").glob("ec2_*.py")]
    source = re.sub(r"^from .*", "", "".join(file.read_text() for file in files), flags=re.M)
    calls = re.findall(r"\b(ec2|ssm)\.([a-z]+(?:_[a-z]+)+)", source)
    made = {f"{service}:{method.title().replace('_', '')}" for service, method in calls}
    assert made == documented_actions()


def test_doctor_changes_nothing_and_names_each_missing_permission(cloud, estate, name):
    assert problems(estate()) == {}
    assert cloud.calls["RunInstances"] == 1
    cloud.assert_nothing_left(name)

    filled = estate().provide(ONE)
    before = cloud.groups(name)
    assert problems(estate()) == {}
    assert (cloud.running(), cloud.groups(name)) == (filled, before)

    cloud.denied = {"RunInstances", "TerminateInstances", "CreateTags", "GetParametersByPath"}
    cloud.ec2.stop_instances(InstanceIds=list(filled.values()))
    found = problems(estate())
    assert "refused RunInstances" in found["launch"]
    assert "refused GetParametersByPath" in found["key"]
    assert "denies ec2:CreateTags and ec2:TerminateInstances" in found["permissions"]
    assert f"{filled['shared-1']} (shared-1) is stopped" in found["instance"]


def test_trouble_with_credentials_or_the_endpoint_is_explained(cloud, estate, monkeypatch):
    cloud.fail("DescribeInstances", "AuthFailure", status=401)
    assert "sign in again" in problems(estate())["aws"]
    assert cloud.calls["DescribeInstances"] == 1

    cloud.close()
    with pytest.raises(AwsError, match="AWS did not answer DescribeInstances"):
        estate().live()

    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    assert "Unable to locate credentials. Set AWS_PROFILE" in problems(estate())["aws"]

    monkeypatch.setenv("AWS_PROFILE", "nobody")
    assert "(nobody) could not be found" in problems(estate())["aws"]
