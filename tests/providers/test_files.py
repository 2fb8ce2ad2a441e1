"""`cp` and `watch` on the remote targets."""

import os

import pytest

from support.watching import Watch, built_server, handler_code, mounted_handler

pytestmark = [
    pytest.mark.long,
    pytest.mark.parametrize("site", ["ssh", "kubernetes"], indirect=True),
]


def is_cluster(site):
    return site.target["provider"] == "kubernetes"


def cat(site, path, slot=1):
    return site.run("exec", "api", "--slot", str(slot), "--", "cat", path).stdout


def test_files_are_copied_into_all_replicas_and_out_of_one(site):
    if is_cluster(site):
        site.allow_root()
    site.compose(api=site.shell("ln -s /tmp /link; exec sleep 600", replicas=2))
    site.deploy()
    large = os.urandom(6 << 20)
    site.write("tree/sub/large", large)
    site.write("tree/-odd name", "text")

    assert len(site.run("cp", "--json", "tree", "api:/link").json()["copies"]) == 2
    site.run("cp", "api:/tmp/tree/.", "back")
    site.run("cp", "api:/tmp/tree/-odd name", ".")

    assert (site.dir / "back/sub/large").read_bytes() == large
    assert (site.dir / "-odd name").read_text() == "text"
    assert [cat(site, "/tmp/tree/-odd name", slot) for slot in (1, 2)] == ["text"] * 2
    assert "has nothing at /absent" in site.run("cp", "api:/absent", ".", code=1).stderr
    # `tar` fails at once here, and leaves most of its input unread.
    for _ in range(5 if is_cluster(site) else 0):
        assert "`tar` failed in" in site.run("cp", "tree", "api:/proc", code=1).stderr

    for slot in ("1", "2"):
        site.run("exec", "api", "--slot", slot, "--", "rm", "/bin/tar")
    without_tar = site.run("cp", "api:/tmp/tree", "again", code=int(is_cluster(site)))
    assert ("own `tar`" in without_tar.stderr) == is_cluster(site)


def test_a_handlers_code_follows_its_edits(site):
    site.write("code/agent.py", handler_code("v1"))
    services = {"bot": mounted_handler(site, "./code:/code:ro")}
    if not is_cluster(site):
        site.write("own/agent.py", handler_code("v1"))
        services["writer"] = mounted_handler(site, "./own:/code")
    site.compose(**services)
    watch = Watch(site)

    watch.edit("code/agent.py", "def handle(:\n", "deploy", "failed")
    assert "SyntaxError" in watch.events("failure")[-1]["cause"]
    watch.edit("code/agent.py", handler_code("v2"), "deploy")
    assert site.submit("bot", "--wait") == "v2"
    if not is_cluster(site):
        watch.edit("own/agent.py", handler_code("v2"), "restart")
        assert site.submit("writer", "--wait") == "v2"
    watch.end()

    assert len(site.run("history", "--json").json()["revisions"]) == 1
    assert site.status()["ready"]


def test_files_are_synced_and_images_rebuilt(site):
    rules = [
        {"path": "./extra", "action": "sync", "target": "/app/extra"},
        {"path": "./src", "action": "sync+restart", "target": "/app/src"},
        {"path": "./version", "action": "rebuild"},
    ]
    site.write("extra/old", "")
    if is_cluster(site):
        site.allow_root()
        site.target["registry"] = site.namespace.cluster.registry
    site.compose(api=built_server(site, *rules))
    watch = Watch(site)

    watch.edit("version", f"v2-{site.name}", "rebuild")
    watch.edit("src/note.txt", "two", "rebuild" if is_cluster(site) else "restart")
    watch.command.wait_for_event("log", line=f"started with two v2-{site.name}")
    watch.edit("extra/new/a", "synced", "sync")
    assert cat(site, "/app/extra/new/a") == "synced"
    with watch.expecting("done", "sync"):
        (site.dir / "extra/new/a").unlink()
    site.run("exec", "api", "--", "test", "-e", "/app/extra/new/a", code=1)
    watch.end()

    assert "files that `readyup watch` synced" in site.status()["notes"][0]
    site.deploy()
    site.run("exec", "api", "--", "test", "-e", "/app/extra", code=1)
    assert site.status()["notes"] == []
