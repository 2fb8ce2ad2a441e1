"""Records what a released commit leaves on the engine and in the ledger, for `test_stored.py`.

PYTHONPATH=tests .venv/bin/python tests/docker/upgrades/record.py COMMIT

It deploys a project named `shop` on this machine's engine, and removes it again.
"""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import docker

from support import released, wait_for
from support.project import READYUP
from support.standins import PYTHON_IMAGE, REDIS_IMAGE, ROOT

IMAGE = "shop-agent"
PROJECT_FILTER = {"label": "readyup.project=shop"}


def compose_file(*api_steps):
    def service(*steps, ours=None, **keys):
        command = ["python3", "/agent/program.py", *steps]
        return {
            "image": IMAGE,
            "command": command,
            "x-readyup": ours or {"ready": {"tcp": 80}},
            **keys,
        }

    services = {
        "db": service("tcp=80", volumes=["data:/data", "/scratch"], restart="always"),
        "migrate": service("exit=0", ours={"job": True}),
        "api": service(*api_steps, "tcp=80", scale=2, restart="unless-stopped"),
        "worker": service("kit", "ready", ours={"ready": "status"}),
    }
    store = {"store": {"image": REDIS_IMAGE}}
    return {"name": "shop", "services": services, "volumes": {"data": {}}, "x-readyup": store}


def pick(data, *keys):
    return {key: data.get(key) for key in keys}


def describe_container(container):
    networks = container["NetworkSettings"]["Networks"].items()
    return pick(container, "Id", "Name") | {
        "Config": pick(container["Config"], "Image", "Cmd", "Env", "Labels"),
        "HostConfig": pick(container["HostConfig"], "RestartPolicy", "NetworkMode"),
        "State": pick(container["State"], "Status", "ExitCode", "StartedAt", "FinishedAt"),
        "Mounts": [pick(it, "Type", "Name", "Destination", "RW") for it in container["Mounts"]],
        "Networks": {name: pick(it, "Aliases", "NetworkID", "IPAddress") for name, it in networks},
    }


def snapshot(api, state, file):
    containers = [
        api.inspect_container(it) for it in api.containers(all=True, filters=PROJECT_FILTER)
    ]
    images = {name: api.inspect_image(name) for name in (IMAGE, REDIS_IMAGE)}
    [ledger] = state.glob("local/*/shop")
    return {
        "file": file,
        "ledger": {it.name: it.read_text() for it in sorted(ledger.glob("*.json"))},
        "images": {
            name: pick(it, "Id", "Os", "Architecture")
            | {"Config": pick(it["Config"], "Volumes", "Env")}
            for name, it in images.items()
        },
        "containers": [describe_container(it) for it in containers],
        "networks": [
            pick(it, "Id", "Name", "Labels") for it in api.networks(filters=PROJECT_FILTER)
        ],
        "volumes": [
            pick(it, "Name", "Labels") for it in api.volumes(filters=PROJECT_FILTER)["Volumes"]
        ],
    }


def record(commit, api, folder):
    state, source = folder / "state", released.unpack(commit, folder / "source")
    env = {**os.environ, "PYTHONPATH": str(source), "READYUP_STATE_DIR": str(state)}
    env |= {"LOGNAME": "deploy", "DOCKER_CONFIG": str(folder)}

    def start(file, *words):
        (folder / "compose.yaml").write_text(json.dumps(file))
        # The history records the hostname, so the command runs under a neutral one.
        unnamed = ["unshare", "--uts", "sh", "-c", 'hostname example && exec "$@"', "sh"]
        return subprocess.Popen([*unnamed, READYUP, *words], cwd=folder, env=env)

    (folder / "Dockerfile").write_text(f"FROM {PYTHON_IMAGE}\nCOPY program.py /agent/\n")
    (folder / "program.py").write_bytes((ROOT / "tests/support/agent_program.py").read_bytes())
    subprocess.run(["docker", "build", "--quiet", "--tag", IMAGE, folder], check=True)
    current = compose_file("print=2")
    try:
        for file in compose_file("print=1"), current:
            assert start(file, "deploy").wait() == 0
        yield "running", snapshot(api, state, current)
        update = start(compose_file("print=3", "sleep=3600"), "deploy")
        wait_for(lambda: len(api.containers(filters=PROJECT_FILTER)) == 7, 100)
        update.kill()
        yield "killed", snapshot(api, state, current)
    finally:
        start(current, "down", "--volumes").wait()
        api.remove_image(IMAGE)


if __name__ == "__main__":
    [commit] = sys.argv[1:]
    with closing(docker.from_env()) as client, tempfile.TemporaryDirectory() as temporary:
        assert not client.api.containers(all=True, filters=PROJECT_FILTER), (
            "a project named shop runs here"
        )
        for name, data in record(commit, client.api, Path(temporary)):
            path = Path(__file__).with_name("stored") / f"{commit}-{name}.json"
            path.parent.mkdir(exist_ok=True)
            path.write_text(json.dumps(data, indent=1) + "\n")
