"""Tests of the hash by which Compose decides whether to replace a container."""

import subprocess
from pathlib import Path

import pytest

from readyup.providers.docker.api.image_platforms import manifest_digest
from readyup.supervisor.compose.config_hash import config_hashes
from support.compose_folder import ENVIRON

EVERY_KEY = (Path(__file__).parent / "projects" / "every-key.yaml").read_text()
CORNERS = """
    services:
      bare: {image: a}
      text:
        image: a
        command: [sh, -c, "a && b <c >d $$e \\u2028 é \\t \\x7f \\b 😀"]
        environment: {b: 1, B: "", A_: null, é: x}
        labels: {z: "1", a: "2"}
        cpus: 2
        scale: 2
        x-readyup: {timeout: 5s}
      deployed:
        image: a
        cpus: 0.1
        entrypoint: []
        deploy: {replicas: 2}
        develop: {watch: [{path: ., action: sync, target: /a, ignore: [b]}]}
"""


@pytest.mark.parametrize("text", [EVERY_KEY, CORNERS], ids=["every key", "corners"])
def test_the_hashes_are_those_of_compose(folder, compose_binary, text):
    folder.write(text)
    listed = subprocess.check_output(
        [compose_binary, "config", "--hash=*"], cwd=folder.path, env=ENVIRON, text=True, timeout=60
    )

    assert config_hashes(folder.read()) == dict(map(str.split, listed.splitlines()))


@pytest.mark.parametrize(
    "line",
    [
        "environment: {DB_PASSWORD: '${PW}'}",
        "environment: [DB_PASSWORD]",
        "environment: {URL: 'postgres://a:${PW}@db'}",
        "command: serve ${DB_PASSWORD}",
        "env_file: secrets.env",
    ],
)
def test_the_hash_follows_a_secret_from_outside_the_file(folder, line):
    def hash_with(value):
        folder.service(line).write(f"DB_PASSWORD={value}", "secrets.env")
        return config_hashes(folder.read(environ={"PW": value, "DB_PASSWORD": value}))["api"]

    assert hash_with("hunter22") == hash_with("hunter22") != hash_with("hunter23")


def test_an_image_in_the_containerd_store_is_known_by_the_manifest_of_its_platform():
    def manifest(name, kind="image", available=True):
        platform = {"Platform": {"os": "linux", "architecture": name}}
        return {"ID": name, "Kind": kind, "Available": available, "ImageData": platform}

    manifests = [manifest("x", "attestation"), manifest("arm", available=False), manifest("arm64")]

    assert manifest_digest({"Manifests": [*manifests, manifest("amd64")]}, "linux/amd64") == "amd64"
    assert manifest_digest({"Manifests": manifests}, "linux/amd64") == "arm64"
    assert manifest_digest({}, "linux/amd64") == ""
