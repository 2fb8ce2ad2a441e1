"""Tests how `x-readyup.targets` is validated and normalised."""

import json

import pytest

from readyup.supervisor.errors import ConfigError

EC2 = "provider: ec2, region: eu-west-1, instance_type: t3.large"


def test_targets_are_normalised_to_plain_json(folder):
    document = folder.write("""
        x-readyup:
          targets:
            staging:
              provider: ssh
              hosts: [deploy@10.0.0.5:2222, web-1, "me@[2001:db8::1]:22"]
              identity: ~/.ssh/staging
              private_addresses: {web-1: 10.0.0.6}
            prod:
              provider: ec2
              region: us-gov-west-1
              instance_type: m7i-flex.large
              count: ${N}
              spot: ${ON}
              ttl: 8h
              ssh_from: 203.0.113.7
              ingress: [8080, {port: 53, protocol: udp, from: [0.0.0.0/0, "::/0"]}]
            cluster: {provider: kubernetes, context: prod}
        services:
          api: {image: a, x-readyup: {hosts: [web-1], instance_type: g5.xlarge}}
    """).read(environ={"N": "2", "ON": "true"})
    assert json.loads(json.dumps(document.settings["targets"])) == {
        "staging": {
            "provider": "ssh",
            "hosts": ["deploy@10.0.0.5:2222", "web-1", "me@[2001:db8::1]:22"],
            "identity": "~/.ssh/staging",
            "private_addresses": {"web-1": "10.0.0.6"},
        },
        "prod": {
            "provider": "ec2",
            "region": "us-gov-west-1",
            "instance_type": "m7i-flex.large",
            "count": 2,
            "spot": True,
            "ttl": 28800.0,
            "ssh_from": ["203.0.113.7/32"],
            "ingress": [
                {"port": 8080},
                {"port": 53, "protocol": "udp", "from": ["0.0.0.0/0", "::/0"]},
            ],
        },
        "cluster": {"provider": "kubernetes", "context": "prod"},
    }
    assert document.service_settings["api"] == {"hosts": ["web-1"], "instance_type": "g5.xlarge"}
    assert document.warnings == ()


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ("local: {provider: ssh, hosts: [a]}", "local: is reserved"),
        ("a/b: {provider: ssh, hosts: [a]}", ".*is not a valid target name"),
        ("t: {hosts: [a]}", "t.provider: is missing"),
        ("t: {provider: shh}", "t.provider: 'shh' is not a provider"),
        ("t: {provider: [ssh]}", "t.provider: .* is not a provider"),
        ("t: {provider: ssh}", "t.hosts: is missing"),
        ("t: {provider: ssh, hosts: []}", "t.hosts: is empty"),
        ("t: {provider: ssh, hosts: [a, a]}", "t.hosts: names a host twice"),
        ("t: {provider: ssh, hosts: [-oProxyCommand=x]}", r"t.hosts\[0\]: is not a host"),
        ("t: {provider: ssh, hosts: ['a:70000']}", r"t.hosts\[0\]: is not a host"),
        ("t: {provider: ssh, hosts: [a], region: b}", "t.region: unknown key"),
        ("t: {provider: ssh, hosts: [a], private_addresses: {b: 10.0.0.1}}", "t: .*not under"),
        (
            "t: {provider: ssh, hosts: [a], private_addresses: {a: 0.0.0.0}}",
            "t.*a wildcard address",
        ),
        ("t: {provider: ssh, hosts: [a], private_addresses: {a: b}}", "t.*not an IP address"),
        ("t: {provider: ec2, instance_type: t3.large}", "t.region: is missing"),
        ("t: {provider: ec2, region: eu-west-1a, instance_type: a.b}", "t.region: is not a region"),
        (f"t: {{{EC2}, count: 0}}", "t.count: .*1"),
        (f"t: {{{EC2}, disk: 30GB}}", "t.disk: must be a whole number"),
        (f"t: {{{EC2}, sopt: true}}", "t.sopt: unknown key; did you mean 'spot'"),
        (f"t: {{{EC2}, ttl: 8}}", "t.ttl: must be from 10 minutes"),
        (f"t: {{{EC2}, ssh_user: 'a; b'}}", "t.ssh_user: is not a user name"),
        (f"t: {{{EC2}, ssh_from: 203.0.113.7/8}}", "t.ssh_from: is not an address or a range"),
        (f"t: {{{EC2}, ingress: [0]}}", r"t.ingress\[0\]: .*1"),
        (f"t: {{{EC2}, ingress: [[1]]}}", r"t.ingress\[0\]: must be a mapping"),
        (f"t: {{{EC2}, ingress: {{port: 1, form: a}}}}", "t.ingress.form: .*did you mean 'from'"),
        (f"t: {{{EC2}, ingress: 80, security_groups: sg-1}}", "t: `ingress` cannot be used with"),
        (f"t: {{{EC2}, subnet: vpc-1}}", "t.subnet: is not a subnet ID"),
    ],
)
def test_a_bad_target_is_refused_with_its_key_and_cause(folder, written, message):
    with pytest.raises(ConfigError, match=rf"\Acompose.yaml:3: x-readyup.targets.{message}.*\Z"):
        folder.write(f"x-readyup:\n  targets:\n    {written}\nservices: {{}}").read()
