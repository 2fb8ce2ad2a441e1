"""Tests `check_deployable`, which refuses a valid Compose file whose services could not start."""

import pytest

from readyup.supervisor.compose import check_deployable
from readyup.supervisor.errors import ConfigError

SECRETS = """
secrets:
  absent: {file: absent.pem}
  unset: {environment: UNSET}
  set: {environment: HOME}
  swarm: {external: true}
"""


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("image: 'shop/api:${TAG}'", "image: 'shop/api:' is not a valid image name"),
        ("image: Shop/API", "image: .*lower case"),
        ("build: api", "build.context: the folder .*api' does not exist"),
        ("build: .", "build.dockerfile: .*Dockerfile' does not exist"),
        ("image: a, ports: ['80:80/udp'], scale: 2", r"ports\[0\]: 2 replicas cannot share"),
        (
            "image: a, ports: ['80:80'], scale: 2, x-readyup: {proxy: false}",
            r"ports\[0\]: 2 replicas cannot share",
        ),
        ("image: a, ports: ['80-81:80'], scale: 3", r"ports\[0\]: 3 replicas cannot share"),
        ("image: a, ports: [{target: 80, published: web}]", r"ports\[0\]: 'web' is not a host"),
        ("image: a, expose: ['80:80']", r"expose\[0\]: .*belongs under `ports`"),
        ("image: a, expose: [1-65535, 2-65535, 3-65535, 4-65535]", "expose: lists more ports"),
        ("image: a, container_name: my api", "container_name: .*not a valid container name"),
        ("image: a, restart: sometimes", "restart: 'sometimes' is not a restart policy"),
        ("image: a, mem_limit: 512", "mem_limit: .*is the unit missing"),
        ("image: a, working_dir: app", "working_dir: 'app' is not absolute"),
        ("image: a, volumes: ['./a:b/c']", r"volumes\[0\]: the target 'b/c' is not absolute"),
        ("image: a, dns: example.com", r"dns\[0\]: .*not an IP address"),
        ("image: a, extra_hosts: ['a=b']", "extra_hosts: .*no IP address"),
        ("image: a, security_opt: ['seccomp=no.json']", r"security_opt\[0\]: .*does not exist"),
        ("image: a, secrets: [absent]", r"secrets\[0\]: its file .* does not exist"),
        ("image: a, secrets: [unset]", r"secrets\[0\]: its variable 'UNSET' is not set"),
        ("image: a, secrets: [swarm]", r"secrets\[0\]: only Swarm"),
        ("image: a, secrets: [set], read_only: true", r"secrets\[0\]: .*read_only"),
        ("image: a, secrets: [{source: set, uid: app}]", r"secrets\[0\].uid: 'app' is not a num"),
        (
            "image: a, volumes: [{type: bind, source: a, target: /a, "
            "bind: {create_host_path: no}}]",
            r"volumes\[0\]: .*does not exist",
        ),
    ],
)
def test_a_service_that_could_never_start_is_refused(folder, keys, message):
    document = folder.write(f"services:\n  api: {{{keys}}}{SECRETS}").read()
    with pytest.raises(ConfigError, match=rf"\Acompose.yaml:2: services.api.{message}.*\Z"):
        check_deployable(document)


@pytest.mark.parametrize(
    ("one", "other", "conflicts"),
    [
        ("ports: ['80:80']", "ports: ['80:81']", True),
        ("ports: ['80:80']", "ports: ['127.0.0.1:80:80']", True),
        ("container_name: db", "container_name: db", True),
        ("ports: ['80:80']", "ports: ['80:80/udp']", False),
        ("ports: ['127.0.0.2:80:80']", "ports: ['127.0.0.1:80:80']", False),
        ("ports: ['0.0.0.0:80:80']", "ports: ['[::]:80:80']", False),
        ("ports: ['80', '0:81'], scale: 2", "ports: ['80', '0:81', '90-91:82'], scale: 2", False),
        ("ports: ['80:80']", "ports: ['80:80'], scale: 0", False),
        ("ports: ['80:80']", "ports: ['80:80'], profiles: [gpu]", False),
    ],
)
def test_port_and_name_conflicts_are_refused_unless_the_deploy_is_isolated(
    folder, one, other, conflicts
):
    document = folder.write(
        f"services:\n  a: {{image: a, {one}}}\n  b: {{image: a, {other}}}"
    ).read()
    check_deployable(document, isolated=True)
    if conflicts:
        with pytest.raises(ConfigError, match=r"compose.yaml:3: services.b.* is also .* a;"):
            check_deployable(document)
    else:
        check_deployable(document)
