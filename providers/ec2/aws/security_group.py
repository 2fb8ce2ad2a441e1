"""Manages the deployment's security group.

The group allows traffic from its own members, SSH from `ssh_from`, and the ports in `ingress`.
"""

from __future__ import annotations

import hashlib
import http.client
import ipaddress
import os
import time
import urllib.request
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

from readyup.providers.ec2.aws import tags
from readyup.providers.ec2.aws.client import MAX_API_LAG, Aws, AwsError, change_if_known
from readyup.providers.ec2.settings import Settings
from readyup.supervisor.errors import ConfigError, UnavailableError
from readyup.supervisor.model.spec import Json
from readyup.supervisor.state.lock import user_at_host
from readyup.supervisor.util.log import get_logger
from readyup.supervisor.util.text import one_line

log = get_logger(__name__)

NOT_FOUND = "InvalidGroup.NotFound"
_ADDRESS_URL = "https://checkip.amazonaws.com"
# readyup's rules have descriptions that start with this word. Other rules are never changed.
_MANAGED = "readyup"
_OPERATOR_PREFIX = f"{_MANAGED} operator "


class Rule(NamedTuple):
    """One ingress rule of a security group."""

    protocol: str
    port: int | None
    # A CIDR range, or the id of a security group.
    source: str

    def permission(self, description: str | None = None) -> Any:
        """Return the rule as an entry of IpPermissions."""
        kind, key = ("Ipv6Ranges", "CidrIpv6") if ":" in self.source else ("IpRanges", "CidrIp")
        if self.source.startswith("sg-"):
            kind, key = "UserIdGroupPairs", "GroupId"
        ports = {} if self.port is None else {"FromPort": self.port, "ToPort": self.port}
        extra = {"Description": description} if description else {}
        return {"IpProtocol": self.protocol, **ports, kind: [{key: self.source, **extra}]}


def own_public_address() -> str:
    """Return this machine's public IP address as a /32 range."""
    url = os.environ.get("READYUP_ADDRESS_URL") or _ADDRESS_URL
    # SSH does not go through an HTTP proxy, so the proxy's address would be the wrong one.
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    began, outcome = time.monotonic(), "ok"
    try:
        with direct.open(url, timeout=10) as answer:
            return f"{ipaddress.IPv4Address(answer.read(64).decode().strip())}/32"
    except (OSError, ValueError, http.client.HTTPException) as error:
        outcome = type(error).__name__
        raise UnavailableError(
            f"This machine's public IP address could not be read from {url} "
            f"({one_line(str(error))}). Set `ssh_from` to the addresses that may connect over SSH."
        ) from error
    finally:
        log.debug("GET this machine's address: %s in %.3fs", outcome, time.monotonic() - began)


class SecurityGroupManager:
    """Creates the deployment's security group, and keeps its rules in line with the settings."""

    def __init__(self, aws: Aws, owner: tags.Owner, settings: Settings) -> None:
        self._aws, self._owner, self._settings = aws, owner, settings
        # The description of the rules for this operator's own address.
        self._own_description = (
            _OPERATOR_PREFIX + hashlib.sha256(user_at_host().encode()).hexdigest()[:8]
        )

    def find_vpc(self) -> str:
        """Return the VPC's id, after checking the subnet and the groups that the settings name."""
        aws, settings = self._aws, self._settings
        if settings.subnet:
            subnets = self._describe_configured(
                "subnet", aws.ec2.describe_subnets, SubnetIds=[settings.subnet]
            )
            vpc: str = subnets["Subnets"][0]["VpcId"]
        else:
            default: Any = [{"Name": "is-default", "Values": ["true"]}]
            if not (vpcs := aws.call(aws.ec2.describe_vpcs, Filters=default)["Vpcs"]):
                raise ConfigError(f"This account has no default VPC in {aws.region}; set `subnet`.")
            vpc = vpcs[0]["VpcId"]
        if ids := list(settings.security_groups):
            groups = self._describe_configured(
                "security_groups", aws.ec2.describe_security_groups, GroupIds=ids
            )
            for group in groups["SecurityGroups"]:
                if group["VpcId"] != vpc:
                    raise ConfigError(
                        f"The security group {group['GroupId']} is in {group['VpcId']}, but the "
                        f"instances would be launched in {vpc}. Set `subnet` to a subnet of "
                        f"{group['VpcId']}."
                    )
        return vpc

    def _describe_configured(
        self, key: str, method: Callable[..., Any], **parameters: object
    ) -> Any:
        """Describe a resource that the setting `key` names. A wrong id is a `ConfigError`."""
        try:
            return self._aws.call(method, **parameters)
        except AwsError as error:
            if error.code.endswith((".NotFound", ".Malformed")):
                raise ConfigError(f"{error} Check `{key}` and `region`.") from error
            raise

    def rules(self) -> dict[Rule, str]:
        """Return the ingress rules that the settings ask for, each with its description."""
        settings = self._settings
        if settings.security_groups:
            return {}
        if settings.private_addresses and not settings.ssh_from:
            raise ConfigError(
                "With `private_addresses`, readyup cannot tell where SSH will come from; "
                "set `ssh_from`, as in 10.0.0.0/16."
            )
        ssh_sources = dict.fromkeys(settings.ssh_from, _MANAGED) or {
            own_public_address(): self._own_description
        }
        rules = {}
        for entry in [{"port": 22}, *settings.ingress]:
            for source, description in (
                dict.fromkeys(entry.get("from", ()), _MANAGED) or ssh_sources
            ).items():
                rules[Rule(entry.get("protocol", "tcp"), entry["port"], source)] = description
        return rules

    def groups(self, deployment_id: str | None = None) -> list[Json]:
        """Return the groups that readyup created for this project and target."""
        aws, filters = self._aws, self._owner.filters
        filters += tags.matching({tags.DEPLOYMENT_ID: deployment_id} if deployment_id else {})
        pages = aws.pages(aws.ec2.describe_security_groups, Filters=filters, MaxResults=100)
        return [dict(group) for page in pages for group in page["SecurityGroups"]]

    def ensure(self, deployment_id: str, vpc: str, rules: Mapping[Rule, str]) -> list[str]:
        """Return the ids of the groups to launch into, and create readyup's group if necessary.

        Missing rules are added. No rule is revoked yet.
        """
        if self._settings.security_groups:
            return list(self._settings.security_groups)
        group = self._ensure_group(deployment_id, vpc)
        if group["VpcId"] != vpc:
            raise ConfigError(
                f"The instances are in {group['VpcId']}, and `subnet` is now in {vpc}. Change it "
                "back, or run `readyup down` first."
            )
        self.add_missing_rules(group, {Rule("-1", None, group["GroupId"]): _MANAGED, **rules})
        return [group["GroupId"]]

    def _ensure_group(self, deployment_id: str, vpc: str) -> Json:
        aws, owner, began = self._aws, self._owner, time.monotonic()
        name = f"readyup-{owner.project[:100]}-{owner.target}-{deployment_id}"
        group_tags = tags.as_list({**owner.tags(deployment_id), "Name": name})
        while not (found := self.groups(deployment_id)):
            try:
                created = aws.call(
                    aws.ec2.create_security_group,
                    GroupName=name,
                    Description="Made by readyup, and removed by readyup down",
                    VpcId=vpc,
                    TagSpecifications=[{"ResourceType": "security-group", "Tags": group_tags}],
                )
            except AwsError as error:
                if error.code != "InvalidGroup.Duplicate" or time.monotonic() - began > MAX_API_LAG:
                    raise
                aws.wait_to_poll(began)
            else:
                return {"GroupId": created["GroupId"], "VpcId": vpc}
        return found[0]

    def add_missing_rules(self, group: Json, rules: Mapping[Rule, str]) -> list[Rule]:
        """Add the rules that the group lacks, and return them."""
        present = dict(_rules_of(group))
        missing = [rule for rule in rules if rule not in present]
        # One call for each rule, since a rule that another operator has just added would fail a
        # whole batch.
        for rule in missing:
            self._authorize(group["GroupId"], rule.permission(rules[rule]))
        return missing

    def _authorize(self, group: str, permission: Any) -> None:
        aws, began = self._aws, time.monotonic()
        method = aws.ec2.authorize_security_group_ingress
        add = partial(aws.call, method, GroupId=group, IpPermissions=[permission])
        try:
            while not change_if_known(add, NOT_FOUND, partial(exists, aws, group)):
                if time.monotonic() - began > MAX_API_LAG:
                    raise AwsError(f"EC2 cannot find the security group {group}.", NOT_FOUND)
                aws.wait_to_poll(began)
        except AwsError as error:
            if error.code != "InvalidPermission.Duplicate":
                raise

    def revoke_unwanted_rules(self, group: Json, rules: Mapping[Rule, str]) -> None:
        """Revoke readyup's rules that are not in `rules`.

        A rule for another operator's address stays if the same port is open to this operator's.
        """
        ports = {
            rule[:2] for rule, description in rules.items() if description == self._own_description
        }
        for rule, description in _rules_of(group):
            of_other_operator = (
                description.startswith(_OPERATOR_PREFIX) and description != self._own_description
            )
            needed = rule in rules or rule.source == group["GroupId"]
            if (
                description.startswith(_MANAGED)
                and not needed
                and not (of_other_operator and rule[:2] in ports)
            ):
                self._revoke(group, rule)

    def _revoke(self, group: Json, rule: Rule) -> None:
        try:
            self._aws.call(
                self._aws.ec2.revoke_security_group_ingress,
                GroupId=group["GroupId"],
                IpPermissions=[rule.permission()],
            )
        except AwsError as error:
            if error.code not in ("InvalidPermission.NotFound", NOT_FOUND):
                raise


def exists(aws: Aws, group: str) -> bool:
    by_id: list[Any] = [{"Name": "group-id", "Values": [group]}]
    return bool(aws.call(aws.ec2.describe_security_groups, Filters=by_id)["SecurityGroups"])


def _rules_of(group: Json) -> Iterator[tuple[Rule, str]]:
    kinds = {"IpRanges": "CidrIp", "Ipv6Ranges": "CidrIpv6", "UserIdGroupPairs": "GroupId"}
    for permission in group.get("IpPermissions", ()):
        protocol = permission["IpProtocol"]
        port = None if protocol == "-1" else permission.get("FromPort")
        if port is None or port == permission.get("ToPort"):
            for kind, key in kinds.items():
                for entry in permission.get(kind, ()):
                    yield Rule(protocol, port, entry[key]), entry.get("Description", "")
