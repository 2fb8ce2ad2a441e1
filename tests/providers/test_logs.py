"""Tests of `logs`, of kept logs and of `exec`'s options, on every provider."""

import pytest

from support import wait_for
from support.daemon import Daemon
from support.versions import broken, server

OLD_KEY, NEW_KEY = "sk-old-0123456789", "sk-new-9876543210"
LONG = pytest.mark.long
REMOTE = [pytest.param(it, marks=LONG) for it in ("ssh", "ec2", "kubernetes")]


def previous(site, *args):
    found = site.run("logs", "--previous", "--json", *args).events()
    return [(it["revision"], it["line"]) for it in found]


@pytest.mark.parametrize("site", ["local", *REMOTE], indirect=True)
def test_a_bad_release_can_be_read_after_its_undo_and_after_its_rollback(site, request):
    def deploy(kind, version, key, code=0):
        site.write("key.txt", key)
        steps = [f"print=v{version} {key}", f"on-term=bye v{version}"]
        steps += ["http=8000"] if kind is server else []
        service = kind(site, version, *steps, secrets=["key"], init=None)
        site.compose({"secrets": {"key": {"file": "key.txt"}}}, api=service)
        site.deploy(code=code)

    deploy(server, 1, OLD_KEY)
    [line] = site.run("logs", "--json", "--since", "1h", "--until", "4000000000").events()
    assert (line["service"], line["stream"], line["line"]) == ("api", "stdout", "v1 ***")
    assert site.run("logs", "-t", "--no-log-prefix").stdout == f"{line['time']} v1 ***\n"
    assert site.run("logs", "--until", "1h").stdout == ""
    script = "echo $A $PWD"
    assert site.run("exec", "-eA=b", "-w/tmp", "api", "sh", "-c", script).stdout == "b /tmp\n"

    deploy(broken, 2, NEW_KEY, code=1)
    assert {(2, "v2 ***"), (2, "RuntimeError: this version is broken")} <= {*previous(site)}

    deploy(server, 3, NEW_KEY)
    site.run("rollback")
    site.down()
    kept = previous(site, "api")
    assert kept[-4:] == [(1, "v1 ***"), (1, "bye v1"), (3, "v3 ***"), (3, "bye v3")]
    assert "sk-" not in str(kept)
    assert not any(b"sk-" in it.read_bytes() for it in site.state_dir.rglob("log-*"))

    site.down("--volumes")
    assert list(site.state_dir.rglob("log-*")) == []
    # On EC2 that has terminated the instances.
    if request.node.callspec.params["site"] != "ec2":
        assert previous(site) == []


@LONG
@pytest.mark.parametrize("site", ["local", "ssh", "kubernetes"], indirect=True)
def test_a_replica_that_the_daemon_has_replaced_can_be_read(site):
    script = "echo up; until rm /tmp/crash 2>&-; do sleep 0.1; done; echo crashing; exit 3"
    site.compose(api=site.shell(script, ready={"log": "up"}))
    site.deploy()
    Daemon(site)

    site.start("exec", "api", "touch", "/tmp/crash").wait()

    wait_for(lambda: previous(site) == [(1, "up"), (1, "crashing")], 90)


@LONG
@pytest.mark.parametrize("site", ["local", "ssh", "kubernetes"], indirect=True)
def test_a_replica_that_drains_can_be_read_meanwhile_and_afterwards(site):
    def deploy(version):
        site.write(
            "agent/handlers.py",
            """
            import contextlib, time, urllib.request
            def is_open():
                with contextlib.suppress(OSError):
                    return urllib.request.urlopen("http://gate:8000/open", timeout=5)
            def handle(payload):
                print("began")
                while not is_open():
                    time.sleep(0.2)
                print("ended")
            """,
        )
        service = site.handler(environment={"VERSION": str(version)})
        gate = site.shell("cd /tmp; exec python3 -m http.server 8000", expose=["8000"])
        site.compose(index=service | {"depends_on": ["gate"]}, gate=gate)
        site.deploy()

    deploy(1)
    site.submit("index")
    wait_for(lambda: "began" in site.run("logs", "index").stdout, 60)
    deploy(2)
    assert "it is still draining" in site.run("logs", "--previous").stderr
    assert [it for it in previous(site) if "began" in it[1]] == [(1, "began")]
    Daemon(site)

    site.run("exec", "gate", "touch", "/tmp/open")

    wait_for(lambda: len(site.containers("index")) == 1, 90)
    wait_for(lambda: (1, "ended") in previous(site), 60)
    assert previous(site).count((1, "began")) == 1
