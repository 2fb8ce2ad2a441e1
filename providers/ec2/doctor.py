"""`readyup doctor` for an EC2 target. Checks credentials, settings and permissions, read-only."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from readyup.providers.ec2.aws import keys, tags
from readyup.providers.ec2.aws.client import DENIED, AwsError, action_of
from readyup.providers.ec2.aws.instances import Instance
from readyup.providers.ec2.aws.parameter_store import DeploymentRecord
from readyup.providers.ec2.aws.request import LaunchRequestBuilder
from readyup.providers.ec2.aws.security_group import Rule
from readyup.providers.ec2.resources import AwsResources
from readyup.providers.ec2.settings import InstanceSlot
from readyup.supervisor.backend.doctor import Finding
from readyup.supervisor.errors import ReadyupError
from readyup.supervisor.util.text import count, listed

# No real deployment has this id. Listing its parameters only tests the permission.
_PLACEHOLDER_DEPLOYMENT = DeploymentRecord("doctor")


def run_checks(resources: AwsResources, slots: Sequence[InstanceSlot]) -> Iterator[Finding]:
    try:
        live = resources.live()
    except AwsError as error:
        yield Finding("aws", "problem", str(error))
        return
    yield Finding("aws", "ok", f"{resources.settings.region} accepts the credentials")
    checks: dict[str, Callable[[], str]] = {
        "network": partial(_check_network, resources),
        "key": partial(_check_key, resources),
        "launch": partial(_check_launch, resources, slots),
        "permissions": partial(_check_permissions, resources, live),
    }
    for subject, check in checks.items():
        try:
            yield Finding(subject, "ok", check())
        except ReadyupError as error:
            yield Finding(subject, "problem", str(error))
    for instance in live:
        if instance.stopped:
            remedy = "Start it, or terminate it to have it replaced."
            yield Finding(
                "instance", "problem", f"{instance.label} is {instance.state_description}", remedy
            )


def _check_network(resources: AwsResources) -> str:
    vpc, rules = resources.security_group.find_vpc(), resources.security_group.rules()
    if sources := [rule.source for rule in rules if rule.port == 22]:
        return f"{vpc}, with SSH from {listed(sources)}"
    return f"{vpc}, with {listed(resources.settings.security_groups)}"


def _check_key(resources: AwsResources) -> str:
    resources.parameters.read_deployment()
    resources.parameters.read_launches(_PLACEHOLDER_DEPLOYMENT)
    if identity := resources.settings.identity:
        keys.public_key_of(Path(identity))
        return identity
    return f"kept in the parameter {resources.parameters.deployment_parameter}"


def _check_launch(resources: AwsResources, slots: Sequence[InstanceSlot]) -> str:
    settings, images = resources.settings, resources.images(slots)
    authorized_keys = [keys.new_login_key().public]
    builder = LaunchRequestBuilder(
        resources.owner, settings, "doctor", settings.security_groups, authorized_keys
    )
    for slot in {slot.instance_type: slot for slot in slots}.values():
        request = builder.build(slot, images[slot.instance_type], "doctor", settings.ttl)
        del request["ClientToken"]
        _dry_run(resources, resources.aws.ec2.run_instances, **request)
    return listed(f"{kind} from {image.id}" for kind, image in images.items())


def _check_permissions(resources: AwsResources, live: Sequence[Instance]) -> str:
    """Try the calls that change resources, as dry runs.

    The IAM policy allows changes only to tagged resources, so most calls can be tried only if such
    a resource exists.
    """
    ec2, groups = resources.aws.ec2, resources.security_group.groups()
    owner_tags = tags.as_list(resources.owner.tags("doctor"))
    calls: list[tuple[Callable[..., object], dict[str, object]]] = []
    if not resources.settings.security_groups:
        group = {"GroupName": "readyup-doctor", "Description": "A dry run"}
        tagged = [{"ResourceType": "security-group", "Tags": owner_tags}]
        where = {"VpcId": resources.security_group.find_vpc(), "TagSpecifications": tagged}
        calls.append((ec2.create_security_group, {**group, **where}))
    for id_ in [group["GroupId"] for group in groups[:1]]:
        rule = {"GroupId": id_, "IpPermissions": [Rule("-1", None, id_).permission()]}
        calls.append((ec2.authorize_security_group_ingress, rule))
        calls.append((ec2.revoke_security_group_ingress, rule))
        calls.append((ec2.delete_security_group, {"GroupId": id_}))
    for instance in live[:1]:
        calls.append((ec2.create_tags, {"Resources": [instance.id], "Tags": owner_tags[:1]}))
        calls.append((ec2.terminate_instances, {"InstanceIds": [instance.id]}))
    denied = []
    for method, parameters in calls:
        try:
            _dry_run(resources, method, **parameters)
        except AwsError as error:
            if error.code not in DENIED:
                raise
            denied.append(f"ec2:{action_of(method)}")
    if denied:
        raise AwsError(
            f"AWS denies {listed(denied)}. docs/reference/ec2.md has the policy to grant."
        )
    untried = "writing parameters" if live else "terminating, changing rules and writing parameters"
    return f"{count(len(calls), 'dry run')} passed; {untried} cannot be checked with a dry run"


def _dry_run(resources: AwsResources, method: Callable[..., object], **parameters: object) -> None:
    try:
        resources.aws.call(method, DryRun=True, **parameters)
    except AwsError as error:
        if error.code != "DryRunOperation":
            raise
