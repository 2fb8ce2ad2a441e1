"""The deployment's security group: open to itself, to SSH from `ssh_from`, and to `ingress`."""

from __future__ import annotations

import hashlib
import http.client
import ipaddress
import os
import time
import urllib.request
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from readyup.providers.ec2.aws import tags
from readyup.providers.ec2.aws.client import LAG, Aws, AwsError
from readyup.providers.ec2.settings import Settings
from readyup.supervisor.errors import ConfigError, UnavailableError
from readyup.supervisor.model.spec import Json
from readyup.supervisor.state.lock import operator
from readyup.supervisor.util.text import one_line

NOT_FOUND = "InvalidGroup.NotFound"
_ADDRESS_URL = "https://checkip.amazonaws.com"
# A rule's description says who made it. Those that lack this word are left alone.
_OURS = "readyup"
_OPERATORS = f"{_OURS} operator "


class Rule(NamedTuple):
    protocol: str
    port: int | None
    # A range of addresses, or a group's id.
    source: str

    def permission(self, description: str | None = None) -> Any:
        kind, key = ("Ipv6Ranges", "CidrIpv6") if ":" in self.source else ("IpRanges", "CidrIp")
        if self.source.startswith("sg-"):
            kind, key = "UserIdGroupPairs", "GroupId"
        ports = {} if self.port is None else {"FromPort": self.port, "ToPort": self.port}
        note = {"Description": description} if description else {}
        return {"IpProtocol": self.protocol, **ports, kind: [{key: self.source, **note}]}


def own_address() -> str:
    """This machine's address as the internet sees it, as a range of one."""
    url = os.environ.get("READYUP_ADDRESS_URL") or _ADDRESS_URL
    # SSH takes no HTTP proxy, so the proxy's address would be the wrong one.
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with direct.open(url, timeout=10) as answer:
            return f"{ipaddress.IPv4Address(answer.read(64).decode().strip())}/32"
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise UnavailableError(
            f"This machine's address could not be learnt from {url} ({one_line(str(error))}). "
            "Set `ssh_from` to the addresses that may reach SSH."
        ) from error


class Firewall:
    def __init__(self, aws: Aws, owner: tags.Owner, settings: Settings) -> None:
        self._aws, self._owner, self._settings = aws, owner, settings
        self._signature = _OPERATORS + hashlib.sha256(operator().encode()).hexdigest()[:8]

    def network(self) -> str:
        """Return the VPC's id, having checked the subnet and the groups that the user named."""
        aws, settings = self._aws, self._settings
        if settings.subnet:
            subnets = self._named("subnet", aws.ec2.describe_subnets, SubnetIds=[settings.subnet])
            vpc: str = subnets["Subnets"][0]["VpcId"]
        else:
            default: Any = [{"Name": "is-default", "Values": ["true"]}]
            if not (vpcs := aws.call(aws.ec2.describe_vpcs, Filters=default)["Vpcs"]):
                raise ConfigError(f"This account has no default VPC in {aws.region}; set `subnet`.")
            vpc = vpcs[0]["VpcId"]
        if ids := list(settings.security_groups):
            groups = self._named("security_groups", aws.ec2.describe_security_groups, GroupIds=ids)
            for group in groups["SecurityGroups"]:
                if group["VpcId"] != vpc:
                    raise ConfigError(
                        f"The security group {group['GroupId']} is in {group['VpcId']}, but the "
                        f"instances go into {vpc}. Set `subnet` to one of that VPC."
                    )
        return vpc

    def _named(self, key: str, method: Callable[..., Any], **parameters: object) -> Any:
        try:
            return self._aws.call(method, **parameters)
        except AwsError as error:
            if error.code.endswith((".NotFound", ".Malformed")):
                raise ConfigError(f"{error} Check `{key}` and `region`.") from error
            raise

    def rules(self) -> dict[Rule, str]:
        """Return what is to be open from outside, with each rule's description."""
        settings = self._settings
        if settings.security_groups:
            return {}
        if settings.private_addresses and not settings.ssh_from:
            raise ConfigError(
                "With `private_addresses`, readyup cannot tell where SSH will come from; "
                "set `ssh_from`, as in 10.0.0.0/16."
            )
        operators = dict.fromkeys(settings.ssh_from, _OURS) or {own_address(): self._signature}
        rules = {}
        for entry in [{"port": 22}, *settings.ingress]:
            for source, note in (dict.fromkeys(entry.get("from", ()), _OURS) or operators).items():
                rules[Rule(entry.get("protocol", "tcp"), entry["port"], source)] = note
        return rules

    def groups(self, incarnation: str | None = None) -> list[Json]:
        aws, filters = self._aws, self._owner.filters
        filters += tags.matching({tags.INCARNATION: incarnation} if incarnation else {})
        pages = aws.pages(aws.ec2.describe_security_groups, Filters=filters, MaxResults=100)
        return [dict(group) for page in pages for group in page["SecurityGroups"]]

    def provide(self, incarnation: str, vpc: str, rules: Mapping[Rule, str]) -> list[str]:
        """Return the groups to launch into. Rules are added, but none is taken away yet."""
        if self._settings.security_groups:
            return list(self._settings.security_groups)
        group = self._group(incarnation, vpc)
        if group["VpcId"] != vpc:
            raise ConfigError(
                f"The instances are in {group['VpcId']}, and `subnet` now leads to {vpc}. Change "
                "it back, or run `readyup down` first."
            )
        self.open(group, {Rule("-1", None, group["GroupId"]): _OURS, **rules})
        return [group["GroupId"]]

    def _group(self, incarnation: str, vpc: str) -> Json:
        aws, owner, began = self._aws, self._owner, time.monotonic()
        name = f"readyup-{owner.project[:100]}-{owner.target}-{incarnation}"
        marks = tags.as_list({**owner.tags(incarnation), "Name": name})
        while not (found := self.groups(incarnation)):
            try:
                made = aws.call(
                    aws.ec2.create_security_group,
                    GroupName=name,
                    Description="Made by readyup, and removed by readyup down",
                    VpcId=vpc,
                    TagSpecifications=[{"ResourceType": "security-group", "Tags": marks}],
                )
            except AwsError as error:
                if error.code != "InvalidGroup.Duplicate" or time.monotonic() - began > LAG:
                    raise
                aws.pause(began)
            else:
                return {"GroupId": made["GroupId"], "VpcId": vpc}
        return found[0]

    def open(self, group: Json, rules: Mapping[Rule, str]) -> list[Rule]:
        """Add the rules that the group lacks, and return them."""
        present = dict(_rules_of(group))
        lacking = [rule for rule in rules if rule not in present]
        # One at a time: a racing operator's duplicate would fail a whole batch.
        for rule in lacking:
            self._authorize(group["GroupId"], rule.permission(rules[rule]))
        return lacking

    def _authorize(self, group: str, permission: Any) -> None:
        aws, began = self._aws, time.monotonic()
        while True:
            try:
                aws.call(
                    aws.ec2.authorize_security_group_ingress,
                    GroupId=group,
                    IpPermissions=[permission],
                )
                return
            except AwsError as error:
                if error.code == "InvalidPermission.Duplicate":
                    return
                if error.code != NOT_FOUND or time.monotonic() - began > LAG:
                    raise
            aws.pause(began)

    def narrow(self, group: Json, rules: Mapping[Rule, str]) -> None:
        """Take away readyup's rules that are no longer wanted."""
        ports = {rule[:2] for rule, note in rules.items() if note == self._signature}
        for rule, note in _rules_of(group):
            colleague = note.startswith(_OPERATORS) and note != self._signature
            needed = rule in rules or rule.source == group["GroupId"]
            if note.startswith(_OURS) and not needed and not (colleague and rule[:2] in ports):
                self.revoke(group, rule)

    def revoke(self, group: Json, rule: Rule) -> None:
        try:
            self._aws.call(
                self._aws.ec2.revoke_security_group_ingress,
                GroupId=group["GroupId"],
                IpPermissions=[rule.permission()],
            )
        except AwsError as error:
            if error.code not in ("InvalidPermission.NotFound", NOT_FOUND):
                raise


def _rules_of(group: Json) -> Iterator[tuple[Rule, str]]:
    kinds = {"IpRanges": "CidrIp", "Ipv6Ranges": "CidrIpv6", "UserIdGroupPairs": "GroupId"}
    for permission in group.get("IpPermissions", ()):
        protocol = permission["IpProtocol"]
        port = None if protocol == "-1" else permission.get("FromPort")
        if port is None or port == permission.get("ToPort"):
            for kind, key in kinds.items():
                for entry in permission.get(kind, ()):
                    yield Rule(protocol, port, entry[key]), entry.get("Description", "")
