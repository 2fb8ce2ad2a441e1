"""Tests that readyup's engine requests create the same containers as the real Compose does."""

import json
import os
import subprocess

import pytest

from readyup.providers.docker.images.build_command import build_command
from readyup.providers.docker.translate import bodies
from readyup.supervisor.compose import check_deployable

SAMPLE = """
services:
  full:
    image: ${IMAGE}
    entrypoint: [sh, -c]
    command: "'sleep 600'"
    environment: {A: "a b", EMPTY: "", UNSET: , MULTI: "1\\n2", DOLLAR: "$$x"}
    labels: {team: search}
    hostname: full
    domainname: example.com
    user: "1000:1000"
    group_add: ["10"]
    working_dir: /tmp
    tty: true
    stdin_open: true
    init: true
    read_only: true
    stop_signal: SIGINT
    stop_grace_period: 1m
    restart: on-failure:3
    healthcheck: {test: "true", interval: 90s, timeout: 1500ms, retries: 2, start_period: 1m}
    ports: ["127.0.0.1:18080:80", "53/udp", "19000-19005:90"]
    expose: [81-82, 83/udp]
    volumes:
      - data:/data:ro
      - data:/nocopy:nocopy
      - /anonymous
      - ./a b:/bind:ro
      - {type: bind, source: ., target: /strict, bind: {create_host_path: false}}
      - {type: tmpfs, target: /scratch, tmpfs: {size: 1m, mode: 0o1777}}
    tmpfs: ["/run:size=1m", /var/tmp]
    secrets: [{source: key, target: k}]
    configs: [ini]
    networks: {back: {aliases: [db], priority: 1}, default: }
    mac_address: 02:42:ac:11:00:09
    dns: 10.0.0.2
    dns_search: example.com
    dns_opt: ["ndots:2"]
    extra_hosts: ["host.docker.internal:host-gateway", "six=[::1]"]
    cap_add: [NET_ADMIN]
    cap_drop: [MKNOD]
    security_opt: ["no-new-privileges:true", "seccomp=profile.json", systempaths=unconfined]
    sysctls: {net.core.somaxconn: 1024}
    ulimits: {nofile: {soft: 100, hard: 200}, nproc: 300, core: 0}
    devices: ["/dev/null:/dev/nothing:r"]
    device_cgroup_rules: ["c 1:3 mr"]
    shm_size: 32m
    mem_limit: 64m
    memswap_limit: 128m
    mem_reservation: 16m
    cpus: 0.5
    cpu_shares: 512
    cpuset: "0"
    pids_limit: 50
    oom_score_adj: 100
    ipc: shareable
    cgroup: private
    logging: {driver: json-file, options: {max-size: 1m}}
  swarmlike:
    image: ${IMAGE}
    entrypoint: []
    command: [sleep, "600"]
    privileged: true
    network_mode: none
    uts: host
    volumes: ["data:/shared"]
    healthcheck: {disable: true}
    gpus: [{driver: nvidia, device_ids: ["0"]}]
    deploy:
      restart_policy: {condition: any}
      resources:
        limits: {cpus: "1.5", memory: 32m, pids: 9}
        reservations: {memory: 8m, devices: [{capabilities: [gpu], count: all}]}
  borrower:
    image: ${IMAGE}
    command: "true"
    network_mode: service:full
    ipc: service:full
    pid: service:full
    volumes_from: [swarmlike]
networks:
  back:
    internal: true
    attachable: true
    labels: [a=b]
    driver_opts: {com.docker.network.driver.mtu: 1400}
volumes:
  data: {labels: [a=b], driver_opts: {type: tmpfs, device: tmpfs}}
secrets: {key: {file: key.pem}}
configs: {ini: {file: key.pem}}
"""
# The engine accepts a mount under either key, so the tests compare the resulting mounts instead.
MOUNT_NOTATIONS = ("Binds", "Mounts")


class Stack:
    """Creates a project's networks, volumes and containers directly from the request bodies."""

    def __init__(self, engine, document):
        check_deployable(document)
        self.api, self.model = engine.api, document.model
        self.version = tuple(map(int, self.api.api_version.split(".")))

    def post(self, path, body):
        response = self.api.post(f"{self.api.base_url}/v{self.api.api_version}{path}", json=body)
        assert response.ok, response.text
        return response.json() if response.content else None

    def create_resources(self):
        for key in self.model.get("networks", ()):
            self.post("/networks/create", bodies.network_body(key, self.model))
        for key in self.model.get("volumes", ()):
            self.post("/volumes/create", bodies.volume_body(key, self.model))

    def create(self, name, containers):
        service, version = self.model["services"][name], self.version
        body = bodies.container_body(
            service, self.model, api_version=version, containers=containers
        )
        endpoints = list(bodies.endpoints(name, service, self.model, api_version=version).items())
        body["Labels"]["readyup.project"] = self.model["name"]
        body["HostConfig"]["RestartPolicy"] = bodies.restart_policy(service)
        body |= {
            "Image": service["image"],
            "NetworkingConfig": {"EndpointsConfig": dict(endpoints[:1])},
        }
        container = self.post("/containers/create", body)["Id"]
        for network, endpoint in endpoints[1:]:
            self.post(
                f"/networks/{network}/connect", {"Container": container, "EndpointConfig": endpoint}
            )
        return container

    def resources(self):
        found = [self.api.inspect_network(n["name"]) for n in self.model["networks"].values()]
        found += [self.api.inspect_volume(v["name"]) for v in self.model["volumes"].values()]
        for resource in found:
            for label in ("version", "config-hash"):
                resource["Labels"].pop(f"com.docker.compose.{label}", None)
        keys = ("Name", "Driver", "Options", "Labels", "Internal", "Attachable", "EnableIPv6")
        return [{key: resource.get(key) or None for key in keys} for resource in found]


def canonical(value):
    """Drop empty values and sort lists, since neither makes a difference to the engine."""
    if isinstance(value, dict):
        return {
            k: canonical(v)
            for k, v in value.items()
            if v not in (None, [], "", False) or k == "MaskedPaths"
        }
    if isinstance(value, list):
        return sorted(map(canonical, value), key=lambda item: json.dumps(item, sort_keys=True))
    return value


def comparable_config(api, container):
    found = api.inspect_container(container)
    config, host = found["Config"], found["HostConfig"]
    own_names = {found["Id"][:12], found["Name"][1:]}
    config["Labels"] = {
        k: v
        for k, v in config["Labels"].items()
        if not k.startswith(("com.docker.compose.", "readyup."))
    }
    config["Hostname"] = None if config["Hostname"] in own_names else config["Hostname"]
    host["RestartPolicy"]["Name"] = host["RestartPolicy"]["Name"] or "no"
    mounts = [
        (
            m["Type"],
            m["Destination"],
            m["RW"],
            m.get("Propagation"),
            "" if len(m.get("Name", "")) == 64 else m.get("Source"),
        )
        for m in found["Mounts"]
    ]
    return {
        "Process": [found["Path"], *found["Args"]],
        "Mounts": sorted(mounts),
        "Tmpfs": [m for m in host.get("Mounts") or () if m["Type"] == "tmpfs"],
        "Aliases": {
            n: set(e["Aliases"] or ()) - own_names
            for n, e in found["NetworkSettings"]["Networks"].items()
        },
        "MacAddress": config.pop("MacAddress", None)
        or max(
            e["MacAddress"]
            for e in [{"MacAddress": ""}, *found["NetworkSettings"]["Networks"].values()]
        ),
        **canonical(config),
        **canonical({key: value for key, value in host.items() if key not in MOUNT_NOTATIONS}),
    }


@pytest.fixture
def compose(compose_binary, folder, project, python_image):
    def run(*argv):
        done = subprocess.run(
            [compose_binary, "-p", project.name, *argv],
            cwd=folder.path,
            env={**os.environ, "IMAGE": python_image},
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    return run


@pytest.fixture
def stack(engine, folder, project, python_image):
    return lambda: Stack(engine, folder.read(name=project.name, environ={"IMAGE": python_image}))


def test_containers_networks_and_volumes_match_those_that_compose_creates(folder, compose, stack):
    folder.write(SAMPLE).write("", "key.pem").write(
        '{"defaultAction": "SCMP_ACT_ALLOW"}', "profile.json"
    )
    ours = stack()
    ours.create_resources()
    our_resources = ours.resources()
    compose("down", "--volumes")
    compose("create")
    assert our_resources == ours.resources()
    theirs = {name: compose("ps", "--all", "--quiet", name) for name in ours.model["services"]}
    for name, container in theirs.items():
        assert comparable_config(ours.api, ours.create(name, theirs)) == comparable_config(
            ours.api, container
        ), name


def test_variables_arrive_byte_for_byte_and_a_link_adds_an_alias(folder, stack):
    odd = " a\t'b' \"c\" $d ${e} \\n #f é 😀\n\nz= "
    folder.write(f"""
        services:
          db: {{image: "${{IMAGE}}", command: sleep 600}}
          api:
            image: ${{IMAGE}}
            links: ["db:database"]
            env_file: a.env
            environment: {{INLINE: {json.dumps(odd.replace("$", "$$"), ensure_ascii=False)}}}
            command:
              - python3
              - -c
              - >
                import json, os, socket;
                assert socket.gethostbyname("database") == socket.gethostbyname("db");
                print(json.dumps([os.environ["INLINE"], os.environ["FILE"]]))
    """)
    folder.write(("FILE='" + odd.replace("'", "\\'") + "'").encode(), "a.env")
    ours = stack()
    ours.create_resources()
    containers = [ours.create(name, {}) for name in ("db", "api")]
    for container in containers:
        ours.api.start(container)
    assert ours.api.wait(containers[1])["StatusCode"] == 0, ours.api.logs(containers[1])
    assert json.loads(ours.api.logs(containers[1])) == [odd, odd]


@pytest.mark.parametrize("buildkit", [False, True], ids=["classic", "buildkit"])
def test_a_build_gets_its_arguments_target_and_secrets(
    folder, engine, project, python_image, buildx_binary, buildkit
):
    secret = (
        "RUN --mount=type=secret,id=pip cp /run/secrets/pip /seen" if buildkit else "RUN :>/seen"
    )
    folder.write(f"""
        services:
          api:
            build:
              target: wanted
              network: none
              args: {{API_KEY: "a b=c", HOME: /nowhere, DOCKER_HOST: nonsense}}
              labels: [team=search]
              secrets: {"[{source: token, target: pip}]" if buildkit else "[]"}
              dockerfile_inline: |
                FROM {python_image} AS wanted
                ARG API_KEY
                ARG HOME
                ARG DOCKER_HOST
                {secret} && echo ",$$API_KEY,$$HOME,$$DOCKER_HOST" >>/seen
                FROM wanted
                RUN false
        secrets: {{token: {{environment: TOKEN}}}}
    """)
    document = folder.read(environ={"TOKEN": "hunter2"})
    tag = f"{project.name}-api"
    service = document.model["services"]["api"]
    command = build_command(
        service, document.model, tag=tag, buildkit=buildkit, contents=document.contents, images={}
    )
    assert not any("hunter2" in word or "a b=c" in word for word in command.argv)
    done = subprocess.run(
        [buildx_binary if buildkit else "docker", *command.argv],
        input=command.stdin,
        env={**os.environ, **command.env, "DOCKER_BUILDKIT": str(int(buildkit))},
        capture_output=True,
        timeout=200,
    )
    assert done.returncode == 0, done.stderr.decode()
    try:
        assert engine.images.get(tag).labels["team"] == "search"
        seen = engine.containers.run(tag, ["cat", "/seen"], remove=True, network_mode="none")
        assert seen.decode() == ("hunter2" if buildkit else "") + ",a b=c,/nowhere,nonsense\n"
    finally:
        engine.images.remove(tag, force=True)
