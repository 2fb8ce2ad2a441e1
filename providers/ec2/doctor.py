"""`doctor` for an EC2 target: credentials, settings and permissions, with nothing changed."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from readyup.providers.ec2.aws import keys, tags
from readyup.providers.ec2.aws.client import DENIED, AwsError, action_of
from readyup.providers.ec2.aws.instances import Instance
from readyup.providers.ec2.aws.parameter_store import Charter
from readyup.providers.ec2.aws.request import Blueprint
from readyup.providers.ec2.aws.security_group import Rule
from readyup.providers.ec2.resources import Estate
from readyup.providers.ec2.settings import Seat
from readyup.supervisor.backend.containers import Finding
from readyup.supervisor.errors import ReadyupError
from readyup.supervisor.util.text import count, listed

# No deployment has this incarnation, so it has no parameters.
_NOBODY = Charter("doctor")


def examine(estate: Estate, seats: Sequence[Seat]) -> Iterator[Finding]:
    try:
        live = estate.live()
    except AwsError as error:
        yield Finding("aws", "problem", str(error))
        return
    yield Finding("aws", "ok", f"{estate.settings.region} accepts the credentials")
    checks: dict[str, Callable[[], str]] = {
        "network": partial(_network, estate),
        "key": partial(_key, estate),
        "launch": partial(_launch, estate, seats),
        "permissions": partial(_permissions, estate, live),
    }
    for subject, check in checks.items():
        try:
            yield Finding(subject, "ok", check())
        except ReadyupError as error:
            yield Finding(subject, "problem", str(error))
    for instance in live:
        if instance.stopped:
            remedy = "Start it, or terminate it to have it replaced."
            yield Finding("instance", "problem", f"{instance.label} is {instance.fate}", remedy)


def _network(estate: Estate) -> str:
    vpc, rules = estate.firewall.network(), estate.firewall.rules()
    if sources := [rule.source for rule in rules if rule.port == 22]:
        return f"{vpc}, with SSH from {listed(sources)}"
    return f"{vpc}, with {listed(estate.settings.security_groups)}"


def _key(estate: Estate) -> str:
    estate.register.charter()
    estate.register.claims(_NOBODY)
    if identity := estate.settings.identity:
        keys.public_key_of(Path(identity))
        return identity
    return f"kept in the parameter {estate.register.charter_name}"


def _launch(estate: Estate, seats: Sequence[Seat]) -> str:
    settings, images = estate.settings, estate.images(seats)
    authorized = [keys.new_login_key().public]
    blueprint = Blueprint(estate.owner, settings, "doctor", settings.security_groups, authorized)
    for seat in {seat.instance_type: seat for seat in seats}.values():
        request = blueprint.request(seat, images[seat.instance_type], "doctor", settings.ttl)
        del request["ClientToken"]
        _dry_run(estate, estate.aws.ec2.run_instances, **request)
    return listed(f"{kind} from {image.id}" for kind, image in images.items())


def _permissions(estate: Estate, live: Sequence[Instance]) -> str:
    """The policy allows changes only to tagged things, so those are tried on what exists."""
    ec2, groups = estate.aws.ec2, estate.firewall.groups()
    marks = tags.as_list(estate.owner.tags("doctor"))
    calls: list[tuple[Callable[..., object], dict[str, object]]] = []
    if not estate.settings.security_groups:
        group = {"GroupName": "readyup-doctor", "Description": "A dry run"}
        tagged = [{"ResourceType": "security-group", "Tags": marks}]
        where = {"VpcId": estate.firewall.network(), "TagSpecifications": tagged}
        calls.append((ec2.create_security_group, {**group, **where}))
    for id_ in [group["GroupId"] for group in groups[:1]]:
        rule = {"GroupId": id_, "IpPermissions": [Rule("-1", None, id_).permission()]}
        calls.append((ec2.authorize_security_group_ingress, rule))
        calls.append((ec2.revoke_security_group_ingress, rule))
        calls.append((ec2.delete_security_group, {"GroupId": id_}))
    for instance in live[:1]:
        calls.append((ec2.create_tags, {"Resources": [instance.id], "Tags": marks[:1]}))
        calls.append((ec2.terminate_instances, {"InstanceIds": [instance.id]}))
    denied = []
    for method, parameters in calls:
        try:
            _dry_run(estate, method, **parameters)
        except AwsError as error:
            if error.code not in DENIED:
                raise
            denied.append(f"ec2:{action_of(method)}")
    if denied:
        raise AwsError(f"AWS denies {listed(denied)}. docs/ec2.md has the policy to grant.")
    untried = "writing parameters" if live else "terminating, changing rules and writing parameters"
    return f"{count(len(calls), 'dry run')} passed; {untried} cannot be tried"


def _dry_run(estate: Estate, method: Callable[..., object], **parameters: object) -> None:
    try:
        estate.aws.call(method, DryRun=True, **parameters)
    except AwsError as error:
        if error.code != "DryRunOperation":
            raise
