"""Tests of service names, the store, files and secrets in a project that spans several hosts."""

import json
import socket

import pytest

from readyup.supervisor.model.system import STORE, host_port_of
from support import NEVER
from support.versions import ids, server

SECRET = "sk-Qm7zLw2XvB9rTk4HnY8cJd5F"


def pin_to(host, service):
    return service | {"x-readyup": {**service.get("x-readyup", {}), "hosts": [host.login]}}


def accepts(address, port):
    with socket.socket() as probe:
        probe.settimeout(10)
        return probe.connect_ex((address, port)) == 0


def test_agents_reach_a_service_and_the_store_by_private_addresses_only(project, first, second):
    public = {host: f"deploy@{host.public_address}" for host in (first, second)}
    project.target |= {
        "hosts": list(public.values()),
        "private_addresses": {public[host]: host.address for host in public},
    }

    def write(version):
        api = server(project, version, expose=["8000"], **{"x-readyup": {"hosts": [public[first]]}})
        steps = ["fetch=http://api:8000/", "kit", "ready"]
        after = {"api": {"condition": "service_healthy"}}
        project.compose(
            api=api, reader=project.agent(*steps, ready="status", replicas=2, depends_on=after)
        )

    write(1)
    plan = project.run("plan").stdout
    assert all(name in plan for name in ("api", "reader", "readyup-store"))
    project.run("doctor")
    project.assert_nothing_left()

    project.deploy()

    api, store = project.container("api"), project.container("readyup-store")
    readers = project.containers("reader")
    assert api.host is first
    assert {reader.host for reader in readers} == {first, second}
    for container, port in ((api, 8000), (store, host_port_of(STORE, project.name))):
        assert project.rig.call(accepts, container.host.address, port)
        assert not project.rig.call(accepts, container.host.public_address, port)
    for reader, shown in zip(readers, project.replicas("reader"), strict=True):
        assert reader.host.public_address in shown["host"]

    write(2)
    project.deploy()

    assert ids(project, "reader") == {reader.id for reader in readers}
    for reader in readers:
        for name in ("api", f"{project.name}-api-1"):
            answer = reader.exec_run(["wget", "-qO-", f"http://{name}:8000/"]).output
            assert json.loads(answer)["version"] == "2"


@pytest.mark.long
def test_a_port_that_only_the_image_exposes_is_reachable_unless_the_host_uses_it(
    project, first, second
):
    done = {"migrate": {"condition": "service_completed_successfully"}}
    project.compose(
        db=pin_to(first, server(project, 1, image=project.image("EXPOSE 8000"))),
        # The host's sshd has this port.
        git=pin_to(first, server(project, 1, image=project.image("EXPOSE 22"))),
        migrate=pin_to(first, project.shell("true", job=True, depends_on=["db", "git"])),
        api=pin_to(
            second, server(project, 1, "fetch=http://db:8000/", "http=8000", depends_on=done)
        ),
    )

    output = project.deploy().stderr

    assert "api runs on a host without git" in output
    assert "another program uses port 22/tcp" in output
    assert not project.rig.call(accepts, first.public_address, 8000)
    before = ids(project)
    assert "without db" not in output + project.deploy().stderr
    assert ids(project) == before


def test_mounts_are_copied_and_secrets_stay_off_command_lines(project, first):
    # This records every command that the host's sshd is asked to run.
    recorder = 'printf "%s\\n" "$SSH_ORIGINAL_COMMAND" >>commands; eval "$SSH_ORIGINAL_COMMAND"'
    first.configure_sshd(f"ForceCommand {recorder}")
    project.target["hosts"] = [first.login]
    odd = "it's a $(folder)"
    project.write(f"{odd}/prompt.txt", "one")
    project.write("run.sh", "#!/bin/sh\necho up; exec sleep 3600\n").chmod(0o755)
    project.write("data/seed", "seeded")
    project.write("token", SECRET)
    first.run("sh", "-c", "mkdir -p /home/own && echo theirs >/home/own/file")
    mounts = [
        f"./{odd.replace('$', '$$')}:/prompts:ro",
        "./run.sh:/run.sh:ro",
        "./data:/data",
        "/home/own:/own:ro",
    ]
    keys = {"secrets": ["token"], "environment": {"API_KEY": SECRET}, "user": "nobody"}
    project.compose(
        {"secrets": {"token": {"file": "token"}}},
        api=project.service(["/run.sh"], volumes=mounts, ready={"log": "up"}, **keys),
    )

    def read(*paths):
        return project.container("api").exec_run(["cat", *paths]).output.decode()

    output = project.deploy("-v").output

    everything = read("/prompts/prompt.txt", "/data/seed", "/run/secrets/token", "/own/file")
    assert everything == f"oneseeded{SECRET}theirs\n"
    project.container("api").exec_run(["sh", "-c", "printf grown >/data/seed"], user="root")

    project.write(f"{odd}/prompt.txt", "two")
    project.write("data/seed", "edited here")
    output += project.deploy().output
    assert read("/prompts/prompt.txt", "/data/seed") == "twogrown"

    project.run("rollback")
    assert read("/prompts/prompt.txt", "/data/seed") == "onegrown"

    folder = first.home / ".local/state/readyup" / project.name
    assert folder.stat().st_mode & 0o777 == 0o700
    assert {path.stat().st_mode & 0o777 for path in folder.glob("*.json")} == {0o600}
    project.down()
    assert [path.read_text() for path in folder.rglob("seed")] == ["grown"]
    assert list(folder.rglob("prompt.txt")) == []
    project.down("--volumes")
    assert list(folder.rglob("seed")) == []
    commands = (first.home / "commands").read_text()
    assert project.name in commands
    assert SECRET not in commands + output
    assert not any(SECRET in path.read_text() for path in folder.rglob("*") if path.is_file())


@pytest.mark.long
def test_ten_megabytes_on_each_stream_give_a_capped_quote_that_names_the_host(project, second):
    source = """
        import sys
        for stream in sys.stdout, sys.stderr:
            for _ in range(10_000):
                print("x" * 1000, file=stream)
        sys.exit("Error: the last word")
        """
    project.compose(loud=pin_to(second, project.python(source, ready={"tcp": 80}, timeout=NEVER)))

    result = project.deploy(code=1)

    [log] = result.quotes.values()
    assert "Error: the last word" in log
    assert len("\n".join(log)) <= 64 * 1024
    [header] = [line for line in result.stderr.splitlines() if line.startswith("--- begin")]
    assert second.address in header
    project.assert_nothing_left()


@pytest.mark.long
def test_25_replicas_behind_a_default_sshd_are_launched_tailed_and_removed(project, first):
    project.target["hosts"] = [first.login]
    script = "echo hello from $HOSTNAME; exec sleep 3600"
    project.compose(many=project.shell(script, ready={"log": "hello"}, replicas=25))

    result = project.deploy("-v", "--json", timeout=240)

    lines = {event["line"] for event in result.events("log")}
    assert lines == {f"hello from {container.id[:12]}" for container in project.containers()}
    assert len(lines) == 25
    project.down()
    project.assert_nothing_left()


def test_hosts_can_be_added_and_removed_and_data_stays_on_its_host(project, first, second):
    def write(hosts, **more):
        project.target["hosts"] = [host.login for host in hosts]
        project.compose(api=project.shell("echo up; exec sleep 3600", **keys), **more)

    def hosts_of(service):
        return [container.host for container in project.containers(service)]

    keys = {"ready": {"log": "up"}, "replicas": 2}
    db = project.shell("echo up; exec sleep 3600", image=project.image("VOLUME /data"), **keys)
    write([first], db=db)
    project.deploy()

    write([first, second], db=db)
    project.deploy()
    assert (hosts_of("api"), hosts_of("db")) == ([first, second], [first, first])

    write([second], db=db)
    assert f"data of db is on {first.address}" in project.deploy(code=2).stderr
    write([second])
    project.deploy()
    assert (hosts_of("api"), hosts_of("db")) == ([second, second], [])
