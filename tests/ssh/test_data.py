"""Tests on a real host of project ownership, host identity, folders and the ledger's location."""

import signal

import pytest

from support import NEVER
from support.hosts import USER
from support.project import READYUP
from support.versions import runs, server, versions


def test_a_host_keeps_its_data_when_mounts_its_address_or_the_target_change(project, first):
    def read(service, path):
        return project.run("exec", service, "--", "cat", path).stdout

    project.target["hosts"] = [first.login]
    project.write("data/db/seed", "from the operator\n")
    db = server(project, 1, volumes=["./data/db:/data"])
    project.compose(db=db)
    project.deploy()
    project.run("exec", "db", "--", "sh", "-c", "echo precious > /data/seed")
    before = runs(project, "db")

    project.target["hosts"] = [f"{USER}@{first.public_address}:2222"]
    project.compose(db=db, backup=server(project, 1, volumes=["./data:/all"]))
    assert f"knows as {first.address}" in project.deploy().stderr
    assert runs(project, "db") == before
    assert read("db", "/data/seed") == read("backup", "/all/db/seed") == "precious\n"

    targets = (project.dir / "compose.yaml").read_text().replace("remote:", "staging:")
    staging = "-f", project.write("staging.yaml", targets), "--target", "staging"
    assert "belongs to the target remote" in project.deploy(*staging, code=2).stderr
    assert "kept the volumes data/" in project.down().stderr
    project.down("--volumes", *staging, code=2)
    project.deploy(*staging, "--replace")
    assert read("db", "/data/seed") == "precious\n"
    assert "(data/" in project.down("--volumes", *staging).stderr


def test_a_target_that_is_given_another_host_warns_that_the_data_stays(project, first, second):
    db = server(project, 1, volumes=["/data"])
    project.target["hosts"] = [first.login]
    project.compose(db=db)
    project.deploy()
    project.target["hosts"] = [second.login]
    project.compose(db=db)

    for command in "plan", "deploy":
        assert f"went to {first.login}, and {second.login} has no" in project.run(command).stderr
    assert "went to" not in project.deploy().stderr


def test_read_only_copies_stay_while_a_container_mounts_them(project, first):
    project.target["hosts"] = [first.login]
    project.write("settings/mode", "fast\n")
    extra = server(project, 1, volumes=["./settings:/settings:ro"], profiles=["extra"])
    project.compose(api=server(project, 1), extra=extra)
    project.deploy("--profile", "extra")
    for path in (first.home / ".local/state/readyup" / project.name).glob("*.json"):
        path.unlink()

    project.compose(
        {"volumes": {"new": {}}}, api=server(project, 1, volumes=["new:/new"]), extra=extra
    )
    project.deploy()

    assert project.container("extra").exec_run("cat /settings/mode").output == b"fast\n"


def start_on_host(project, host, *words):
    """Start readyup as if on the host: with its user's home, and its engine on the usual socket."""
    script = (
        "mount -t tmpfs tmpfs /run && touch /run/docker.sock && "
        'mount --bind "$0" /run/docker.sock && exec "$@"'
    )
    inside = [
        *host.enter_network,
        "unshare",
        "--mount",
        "sh",
        "-c",
        script,
        host.dir / "docker.sock",
    ]
    variables = ["-u", "READYUP_STATE_DIR", "-u", "DOCKER_HOST", f"HOME={host.home}"]
    return project.spawn(*inside, "env", *variables, READYUP, *words)


@pytest.mark.parametrize("begun", ["by ssh", "logged in"])
def test_commands_over_ssh_and_on_the_host_share_one_ledger_and_one_lock(project, first, begun):
    def by_ssh(*words):
        return project.start(*words, "--host", first.login)

    def on_host(*words):
        return start_on_host(project, first, *words)

    def give_files_to_the_user():
        """Change the owner of new files, because `start_on_host` runs as root, not as the user."""
        first.run("chown", "-R", f"{USER}:", f"/home/{USER}")

    def write(version, *steps):
        command = ["sh", "-c", "; ".join([*steps, "nc -ll -p 80 -e true"])]
        keys = {"ready": {"tcp": 80}, "timeout": NEVER, "environment": {"VERSION": version}}
        project.compose(api=project.service(command, **keys))

    one, other = (by_ssh, on_host) if begun == "by ssh" else (on_host, by_ssh)
    project.target = None
    write("1")
    one("deploy").wait().expect(0)
    give_files_to_the_user()
    assert other("status", "--json").wait().expect(0).json()["revision"] == 1

    write("2", "sleep 1h")
    holder = one("deploy", "--json")
    holder.wait_for_event("replica", state="starting")
    give_files_to_the_user()
    assert "is locked by readyup deploy" in other("down").wait().expect(3).stderr
    holder.signal(signal.SIGTERM)
    holder.wait().expect(143)
    give_files_to_the_user()

    assert "its images and mounts" in other("scale", "api=2").wait().expect(2).stderr
    write("3")
    other("deploy").wait().expect(0)
    give_files_to_the_user()
    assert one("history", "--json").wait().json()["current"] == 3
    assert versions(project) == [("api", "3", "running")]
