"""Pydantic models of the entries in `x-readyup.targets`, one for each provider."""

from __future__ import annotations

import ipaddress
import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from readyup.supervisor.compose.settings_values import (
    Duration,
    Flag,
    Hosts,
    InstanceType,
    Port,
    Section,
    Text,
    Timeout,
    as_list,
    int_range,
    matching,
    optional,
)

LOCAL = "local"


def _check_address(address: str) -> str:
    try:
        parsed = ipaddress.ip_address(address)
    except ValueError:
        raise ValueError("is not an IP address; write it like 10.0.0.5") from None
    if parsed.is_unspecified:
        raise ValueError("is a wildcard address; give the host's private address")
    return str(parsed)


def _check_network(network: str) -> str:
    # A range with host bits set is refused: 203.0.113.7/8 opens far more than it seems to.
    try:
        return str(ipaddress.ip_network(network))
    except ValueError:
        raise ValueError(
            "is not an address or a range; write it like 203.0.113.7 or 203.0.113.0/24"
        ) from None


def _check_ttl(seconds: float) -> float:
    if not 600 <= seconds <= 366 * 86400:
        raise ValueError("must be from 10 minutes to a year; write it like 8h")
    return seconds


Identity = Annotated[str, Field(min_length=1)]
Network = Annotated[str, AfterValidator(_check_network)]
Networks = Annotated[
    list[Network],
    Field(min_length=1),
    BeforeValidator(as_list, json_schema_input_type=str | list[str]),
]


class Command(Section):
    """A program that prints a secret."""

    command: list[Text] = Field(min_length=1, description="The program and its arguments.")


Variables = dict[str, Text | Command]
Names = Annotated[list[str], BeforeValidator(as_list, json_schema_input_type=str | list[str])]


# These keys are read before the rest of the file. The model serves the schema and suggestions.
class EnvironmentKeys(Section):
    """How a project differs on one target."""

    name: str = optional("The project's name on this target.")
    files: Names = optional("Compose files that are merged after the main one.")
    env_file: str = optional("The file to read instead of `.env`.")
    profiles: Names = optional("The profiles to enable.")
    protected: Flag = optional("Make `down` and `stop` ask for confirmation. Default: false.")
    variables: Variables = optional("Values and secret references that fill `${...}`.")


class SshTarget(EnvironmentKeys):
    """Hosts that run sshd and Docker."""

    provider: Literal["ssh"]
    hosts: Hosts = Field(
        description="Each is `USER@ADDRESS[:PORT]`, or an alias from your ssh config."
    )
    identity: Identity = optional("The private key's file.")
    private_addresses: dict[str, Annotated[str, AfterValidator(_check_address)]] = optional(
        "By host, the IP address at which the other hosts reach it."
    )

    @model_validator(mode="after")
    def _check_private_addresses(self) -> SshTarget:
        if set(self.private_addresses or ()) - set(self.hosts):
            raise ValueError(
                "`private_addresses` names a host that is not under `hosts`; use the same name in "
                "both"
            )
        return self


class Ingress(Section):
    """A port to open in the security group of the EC2 instances."""

    port: Port = Field(description="The instance's port.")
    protocol: Literal["tcp", "udp"] = optional("The protocol. Default: tcp.")
    sources: Networks = optional(
        "The addresses or ranges that may connect. Default: those of `ssh_from`.", alias="from"
    )


Rule = Annotated[
    Ingress,
    BeforeValidator(
        lambda value: value if isinstance(value, dict | list) else {"port": value},
        json_schema_input_type=Ingress | Port,
    ),
]


class Ec2Target(EnvironmentKeys):
    """Instances that readyup launches."""

    provider: Literal["ec2"]
    region: Annotated[str, matching(r"[a-z]{2,4}(-[a-z]+)+-\d+", "a region", "eu-west-1")] = Field(
        description="The AWS region."
    )
    instance_type: InstanceType = Field(description="The type of the shared instances.")
    count: Annotated[int, *int_range(1, 100)] = optional(
        "The number of shared instances. Default: 1."
    )
    disk: Annotated[int, *int_range(8, 16384)] = optional(
        "The size of each instance's disk, in GiB. Default: 30."
    )
    spot: Flag = optional("Launch spot instances. Default: false.")
    ssh_user: Annotated[str, matching(r"[a-z_][a-z0-9_-]{0,31}", "a user name", "ec2-user")] = (
        optional("The account to log in to. Default: ec2-user.")
    )
    ssh_from: Networks = optional(
        "The addresses or ranges that may reach SSH. Default: your own address."
    )
    ingress: Annotated[
        list[Rule], BeforeValidator(as_list, json_schema_input_type=Rule | list[Rule])
    ] = optional("Further ports to open.")
    ttl: Annotated[Duration, AfterValidator(_check_ttl)] = optional(
        "How long after its launch an instance terminates itself, from 10 minutes to a year."
    )
    subnet: Annotated[str, matching(r"subnet-[0-9a-f]+", "a subnet ID", "subnet-0a1b2c3d")] = (
        optional("The id of your own subnet. Default: the default VPC.")
    )
    security_groups: Annotated[
        list[Annotated[str, matching(r"sg-[0-9a-f]+", "a security group ID", "sg-0a1b2c3d")]],
        Field(min_length=1),
        BeforeValidator(as_list, json_schema_input_type=str | list[str]),
    ] = optional("The ids of your own security groups, to use instead of readyup's.")
    image: Annotated[str, matching(r"ami-[0-9a-f]+", "an AMI ID", "ami-0a1b2c3d")] = optional(
        "The id of your own machine image, with cloud-init. Default: Amazon Linux 2023."
    )
    instance_profile: Annotated[
        str, matching(r"[\w+=,.@:/-]+", "an instance profile name or ARN", "agents")
    ] = optional("The instance profile whose role the containers may use.")
    private_addresses: Flag = optional(
        "Reach the instances at their private addresses. Default: false."
    )
    identity: Identity = optional(
        "A private key's file, to use instead of the key that readyup makes."
    )
    instance_timeout: Timeout = optional(
        "How long an instance may take to boot or to terminate. Default: 10m."
    )

    @model_validator(mode="after")
    def _check_ingress(self) -> Ec2Target:
        # With the user's own groups, an unused `ssh_from` is harmless. But an `ingress` that opened
        # no port would mislead.
        if self.security_groups and self.ingress:
            raise ValueError(
                "`ingress` cannot be used with `security_groups`; open the ports in those groups "
                "instead"
            )
        return self


ObjectName = Annotated[str, matching(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?", "a name", "agents")]
Size = Annotated[str, matching(r"[1-9][0-9]{0,8}[MGT]i?", "a size", "10Gi")]
_NAMESPACE = r"(?=.{1,63}$)(?!-)([a-z0-9-]|\{project\})+(?<!-)"
_REGISTRY = r"[A-Za-z0-9][A-Za-z0-9.-]*(:[0-9]{1,5})?(/[a-z0-9][a-z0-9._-]*)*"
_ANNOTATION = r"([a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?"


def _check_annotations(annotations: dict[str, str]) -> dict[str, str]:
    for key in annotations:
        if not re.fullmatch(_ANNOTATION, key, re.ASCII):
            raise ValueError("has a key that is not valid; write each like example.com/team")
    return annotations


Annotations = Annotated[dict[str, Text], AfterValidator(_check_annotations)]


class Claim(Section):
    """The options of one named volume's PersistentVolumeClaim."""

    size: Size = optional("The size of the claim. Default: the target's `volume_size`.")
    storage_class: ObjectName = optional(
        "The class of the claim. Default: the target's `storage_class`."
    )
    shared: Flag = optional("Let pods on several nodes mount it (ReadWriteMany). Default: false.")


class KubernetesTarget(EnvironmentKeys):
    """A namespace of a Kubernetes cluster."""

    provider: Literal["kubernetes"]
    kubeconfig: Identity = optional(
        "The kubeconfig file. Default: `$KUBECONFIG`, or `~/.kube/config`."
    )
    context: Identity = optional("The context to use. Default: the current one.")
    namespace: Annotated[str, matching(_NAMESPACE, "a namespace", "agents or test-{project}")] = (
        optional(
            "The namespace. `{project}` stands for the project's name. Default: the context's."
        )
    )
    registry: Annotated[str, matching(_REGISTRY, "a registry", "registry.example.com/team")] = (
        optional("The registry to which built images are pushed.")
    )
    platform: Annotated[str, matching(r"linux/\w+(/\w+)?", "a platform", "linux/amd64")] = optional(
        "The platform to build for, if a service names none. Default: this machine's."
    )
    pull_secrets: Annotated[
        list[ObjectName], BeforeValidator(as_list, json_schema_input_type=str | list[str])
    ] = optional("Secrets of the namespace that hold registry credentials.")
    service_account: ObjectName = optional(
        "The pods' service account. Without one, they get no API token."
    )
    pod_security: Literal["restricted"] = optional(
        "Set every pod up for this Pod Security standard: no capabilities, and not root."
    )
    node_selector: dict[str, Text] = optional("Labels that the pods' nodes must have.")
    publish: Literal["LoadBalancer", "NodePort"] = optional(
        "How `ports` are opened to the outside. Default: not at all."
    )
    ingress_class: ObjectName = optional(
        "The class of the Ingresses for `domains`. Default: the cluster's."
    )
    ingress_annotations: Annotations = optional("Annotations for the Ingresses.")
    cluster_issuer: ObjectName = optional(
        "The ClusterIssuer of cert-manager that issues the certificates of `domains`."
    )
    drain_image: Annotated[str, matching(r"\w[\w.:/@-]*", "an image", "busybox:musl")] = optional(
        "An image with a static `/bin/busybox`, used to drain pods whose own image has no shell."
    )
    storage_class: ObjectName = optional("The class of new volume claims. Default: the cluster's.")
    volume_size: Size = optional("The size of new volume claims. Default: 1Gi.")
    volumes: dict[str, Claim] = optional("By named volume, the settings of its claim.")


PROVIDERS: dict[str, type[Section]] = {
    "ssh": SshTarget,
    "ec2": Ec2Target,
    "kubernetes": KubernetesTarget,
}


def name_problem(name: str) -> str | None:
    if name == LOCAL:
        return "is reserved for the local engine; choose another name, or remove `provider`"
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}", name):
        return "is not a valid target name; use up to 63 letters, digits, _, . and -"
    return None


# Each target is validated separately, because pydantic's errors for a union are confusing.
Target = Annotated[
    Any,
    BeforeValidator(
        lambda value: value,
        json_schema_input_type=SshTarget | Ec2Target | KubernetesTarget | EnvironmentKeys,
    ),
]
