"""Fuzzes the Compose reader: any input must give a usable model or a `ConfigError`."""

import copy
import json
import os
import random
from contextlib import suppress
from pathlib import Path

import pytest
import yaml

from readyup.providers.docker.images.build_command import build_command
from readyup.providers.docker.translate import bodies
from readyup.supervisor.compose import check_deployable, project_name, read_mapping, render_config
from readyup.supervisor.errors import ConfigError

SEEDS = range(int(os.environ.get("READYUP_TEST_SEEDS", "2")))
EVERY_KEY = (Path(__file__).parent / "projects" / "every-key.yaml").read_bytes()
ENV_FILE = b"""A=1\nB="$A\\n"\n# note\nexport C='d'\nPORT: 80\n"""
JUNK = [
    None,
    True,
    0,
    -1,
    1.5,
    2**63,
    "",
    " ",
    "a",
    "a:b",
    "/",
    "\0",
    "$",
    "service:",
    "é\n",
    "long",
]
JUNK += [[], [None], [[]], [""], ["a"], [1], [{}], {}, {"": ""}, {"a": None}, {"a": [1]}, {"a": {}}]
SYNTAX = [b"*defaults", b"&a ", b"<<: ", b"!reset ", b"!override ", b"!!binary ", b"!!int ", b"? "]
SYNTAX += [
    b"\n---\n",
    b"${",
    b"${A:?}",
    b"\xff",
    b"\\U99999999",
    b"\\ud800",
    *(bytes([c]) for c in b"\n\t\0:-[]{}'\"#|%,"),
]
SETTINGS = {
    "ready": [
        {"http": {"port": 1, "path": "/", "status": [200], "headers": {"A": "b"}}},
        {"log": "a"},
    ],
    "timeout": 1,
    "job": True,
}


def check_and_translate(document):
    model = document.model
    json.dumps([model, document.settings, document.service_settings], allow_nan=False)
    render_config(model, as_json=False).encode()
    check_deployable(document)
    for name, service in model["services"].items():
        version = (1, 50)
        bodies.container_body(service, model, api_version=version, containers={"long": "1"})
        bodies.endpoints(name, service, model, api_version=version)
        bodies.injected_files(service, model, document.contents)
        bodies.restart_policy(service)
        if "build" in service:
            build_command(service, model, tag="a", buildkit=True, contents={}, images={})


def positions(node):
    for key in list(node) if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from positions(node[key])


@pytest.mark.parametrize("seed", SEEDS)
def test_any_value_under_any_key_is_usable_or_refused(folder, seed):
    rng = random.Random(seed)
    model = folder.write(EVERY_KEY).read().model
    whole = yaml.safe_load(render_config(model, as_json=False))
    keys = [item for service in whole["services"].values() for item in service.items()]
    keys += [("x-readyup", SETTINGS), ("extends", {"service": "long", "file": "compose.yaml"})] * 5
    keys += [("env_file", [{"path": "compose.yaml", "required": False, "format": "raw"}])]
    outcomes = set()
    for _ in range(500):
        api = {"image": "a", **dict(rng.sample(keys, 2))}
        data = {kind: whole[kind] for kind in ("networks", "volumes", "secrets", "configs")}
        data["services"] = {"api": api, "long": {"extends": "api", **dict(rng.sample(keys, 1))}}
        data["x-readyup"] = {"store": {"url": "redis://a"}, "notify": {"url": "http://a"}}
        data["include"] = [{"path": ["/dev/null"], "env_file": [], "project_directory": "."}]
        data = copy.deepcopy(data)
        parent, key = rng.choice(list(positions(rng.choice([data, data["services"]]))))
        parent[key] = copy.deepcopy(rng.choice(JUNK))
        try:
            check_and_translate(read_mapping(data, cwd=folder.path))
            outcomes.add("used")
        except ConfigError:
            outcomes.add("refused")
    assert outcomes == {"used", "refused"}


@pytest.mark.parametrize("seed", SEEDS)
def test_any_damaged_file_is_read_or_refused(folder, seed):
    rng = random.Random(seed)

    def damaged(data):
        for _ in range(rng.randint(1, 3)):
            at = rng.choice(
                [rng.randrange(len(data)), data.find(b": ", rng.randrange(len(data))) + 2]
            )
            data = data[:at] + rng.choice(SYNTAX) + data[at + rng.choice([0, 0, 1, 9]) :]
        return data

    outcomes = set()
    for _ in range(100):
        folder.write(EVERY_KEY).write(ENV_FILE, ".env")
        name, text = rng.choice([("compose.yaml", EVERY_KEY)] * 3 + [(".env", ENV_FILE)])
        folder.write(damaged(text), name)
        with suppress(ConfigError):
            project_name(environ={}, cwd=folder.path)
        try:
            render_config(folder.read("compose.yaml", "compose.yaml").model, as_json=True).encode()
            outcomes.add("read")
        except ConfigError:
            outcomes.add("refused")
    assert outcomes == {"read", "refused"}
