"""What passes through the shared proxy, and how projects share it."""

import socket
import ssl

import pytest

from readyup.supervisor.model.domains import entry_name
from support.domains import SHARED, Visitor, served, shared_parts, with_files
from support.hosts import OPERATOR
from support.waiting import wait_for


def deployable(project_on, rig, host, name, **keys):
    """Return a local project whose `api` serves NAME.test from files, and its visitor."""
    project = project_on(host, local=True)
    project.files, root = with_files(project, f"{name}.test", f"*.{name}.test")
    project.compose(api=served(project, name, f"{name}.test", proxy=project.files, **keys))
    return project, Visitor(rig, host, f"{name}.test", root)


def resolves(project, name):
    """Whether the project's `api` can look the name up. No outside DNS server answers here."""
    lookup = ["python3", "-c", f"import socket; socket.gethostbyname({name!r})"]
    quickly = {"RES_OPTIONS": "timeout:1 attempts:1"}
    return project.container("api").exec_run(lookup, environment=quickly).exit_code == 0


def test_a_domain_carries_every_protocol_and_the_clients_address(project_on, rig, host):
    project = project_on(host, local=True)
    files, root = with_files(project, "*.shop.test")
    grpc = {"proxy": files | {"protocol": "h2"}, "expose": [9000], "ready": {"tcp": 9000}}
    project.compose(
        api=served(project, "api", "www.shop.test", proxy=files | {"hold": 1}),
        rpc=served(project, "rpc", "rpc.shop.test", **grpc),
    )
    output = project.deploy("--debug").output
    www, rpc = (Visitor(rig, host, f"{it}.shop.test", root) for it in ("www", "rpc"))

    seen = www.get(X_Forwarded_For="10.9.9.9", X_Forwarded_Proto="ftp", X_Readyup_Entry="x:1")
    assert (seen["x-forwarded-for"], seen["x-forwarded-proto"]) == (OPERATOR, "https")
    assert "x-readyup-entry" not in seen
    assert www.get(Host="WWW.Shop.Test.:443")["name"] == "api"
    with www.websocket() as echoes, www.open(path="/events") as events:
        assert echoes()
        assert events.readline() == b"data: api\n"
    assert b'"name": "api"' in b"".join(payload for _, payload in www.http2_frames())
    _, body, trailers = rpc.http2_frames()
    assert body == ("data", b"rpc")
    assert b"grpc-status" in trailers[1]

    with www.open("POST", "/a?b=c", secure=False) as answer:
        assert (answer.status, answer.headers["Location"]) == (308, "https://www.shop.test/a?b=c")
    stranger = Visitor(rig, host, "other.shop.test")
    assert (stranger.status(), stranger.status(secure=False)) == (421, 404)
    assert b"shop.test" not in stranger.certificate()

    shared = shared_parts(host)["container"]
    table = shared.exec_run(["cat", "/proc/net/tcp"]).output.decode().splitlines()
    listening = [it.split()[1] for it in table if it.split()[3] == "0A"]
    assert {int(it[-4:], 16) for it in listening if it.startswith("00000000")} == {80, 443}
    key = (project.dir / "tls/site.key").read_text().splitlines()[1]
    assert key not in output + str([it.attrs for it in [shared, *project.containers()]])


def test_projects_share_the_ports_and_leave_each_other_alone(project_on, rig, host):
    (one, first), (two, second) = (deployable(project_on, rig, host, it) for it in ("one", "two"))
    for command in [it.start("deploy") for it in (one, two)]:
        command.wait().expect(0)
    assert (first.name(), second.name()) == ("one", "two")
    proxy = two.container("readyup-proxy-api")
    alias = entry_name(two.name, "api")
    assert alias in proxy.attrs["NetworkSettings"]["Networks"][SHARED]["Aliases"]
    assert [resolves(one, it) for it in ("api", proxy.name, alias)] == [True, False, False]

    with first.websocket() as echoes, first.steadily() as answers:
        files, _ = with_files(two, "two.test", "one.test")
        two.compose(api=served(two, "two", "two.test", "one.test", proxy=files))
        with two.watching() as changes:
            refusal = two.deploy(code=2).stderr
        assert f"The project {one.name} already uses the domain one.test" in refusal
        assert not [it for it, _ in changes if not it.startswith("exec")]
        two.down()
        assert echoes()
    assert set(answers) == {"one"}
    assert Visitor(rig, host, "two.test").status() == 421

    # Without a ledger, the containers show that the project has domains.
    one.down(env={"READYUP_STATE_DIR": str(one.dir / "empty")})
    assert shared_parts(host).keys() == {"volume"}
    one.assert_nothing_left()


@pytest.mark.long
def test_domains_and_files_change_with_no_new_container(project_on, rig, host):
    project, visitor = deployable(project_on, rig, host, "shop")
    project.deploy()
    before, new = [it.id for it in project.containers()], Visitor(rig, host, "new.shop.test")

    with visitor.websocket() as echoes:
        files, new.root = with_files(project, "*.shop.test")
        project.compose(api=served(project, "shop", new.domain, proxy=files))
        plan = project.run("plan").stdout
        assert "it serves https://new.shop.test" in plan
        assert "it no longer serves https://shop.test" in plan
        project.deploy()
        assert (new.name(), Visitor(rig, host, "shop.test").name()) == ("shop", 421)
        project.run("rollback")
        assert (visitor.name(), Visitor(rig, host, new.domain).name()) == ("shop", 421)
        _, visitor.root = with_files(project, "shop.test")
        project.compose(api=served(project, "shop", "shop.test", proxy=files))
        project.deploy()
        assert visitor.certificate() == ssl.PEM_cert_to_DER_cert(visitor.root)
        assert echoes()

    project.compose(api=served(project, "shop"))
    project.deploy()
    assert [it.id for it in project.containers()] == before
    assert shared_parts(host).keys() == {"volume"}


def test_a_port_that_something_else_holds_is_refused(project_on, rig, host):
    project, _ = deployable(project_on, rig, host, "shop")
    with host.call(socket.create_server, ("127.0.0.1", 443)):
        assert "needs port 443, which is in use by another program" in project.deploy(code=2).stderr
        assert "needs port 443, which is in use" in project.run("doctor", code=1).stdout
    assert "their names and ports are available" in project.run("doctor").stdout
    assert shared_parts(host) == {}
    project.assert_nothing_left()


def test_a_port_that_the_project_publishes_is_refused_with_a_remedy(project_on, rig, host):
    project, _ = deployable(project_on, rig, host, "shop")
    project.compose(api=served(project, "shop", ports=["80:8000"]))
    project.deploy()

    project.compose(api=served(project, "shop", "shop.test", proxy=project.files))

    assert "Deploy once with neither that port nor `domains`" in project.deploy(code=2).stderr


def test_the_daemon_and_a_reboot_bring_the_domains_back(project_on, rig, host):
    project, visitor = deployable(project_on, rig, host, "shop", restart="always")
    project.deploy()
    (domain,) = project.status()["domains"]
    assert (domain["name"], domain["served"]) == ("shop.test", True)

    shared_parts(host)["container"].remove(force=True)
    assert (
        "shop.test is not served: the shared proxy is not" in project.run("status", code=1).stdout
    )
    daemon = project.start("daemon")
    wait_for(lambda: visitor.name() == "shop", 60, "the daemon's repair")
    daemon.kill()

    host.power_off()
    host.boot()
    wait_for(lambda: visitor.name() == "shop", 60, "the domain after a reboot")


@pytest.mark.long
def test_the_daemon_connects_a_new_proxy_and_starts_a_stopped_shared_one(project_on, rig, host):
    project, visitor = deployable(project_on, rig, host, "shop", restart="always")
    project.deploy()
    project.start("daemon").wait_for_line("Watching")
    project.container("readyup-proxy-api").remove(force=True)
    wait_for(lambda: visitor.name() == "shop", 60, "a new proxy")
    shared_parts(host)["container"].stop()
    wait_for(lambda: visitor.name() == "shop", 60, "the shared proxy")


@pytest.mark.long
def test_an_address_that_changes_hands_leads_to_no_other_project(project_on, rig, host):
    (one, first), (two, second) = (deployable(project_on, rig, host, it) for it in ("one", "two"))
    one.deploy()
    two.deploy()
    proxies = [it.container("readyup-proxy-api") for it in (one, two)]
    address = proxies[0].attrs["NetworkSettings"]["Networks"][SHARED]["IPAddress"]
    for proxy in proxies:
        proxy.stop()
    proxies[1].start()
    proxies[1].reload()
    assert proxies[1].attrs["NetworkSettings"]["Networks"][SHARED]["IPAddress"] == address
    wait_for(lambda: second.name() == "two", 60, "the second project")
    assert first.name() == 503


@pytest.mark.long
def test_down_works_when_the_shared_proxy_cannot_start(project_on, rig, host):
    project, _ = deployable(project_on, rig, host, "shop")
    project.deploy()
    shared_parts(host)["container"].stop()
    with host.call(socket.create_server, ("", 443)):
        project.down()
    assert shared_parts(host).keys() == {"volume"}


@pytest.mark.long
def test_the_last_down_does_not_take_a_newcomers_route(project_on, rig, host):
    pairs = [deployable(project_on, rig, host, it) for it in ("one", "two")]
    pairs[0][0].deploy()
    for turn in range(4):
        (leaving, _), (coming, visitor) = pairs[turn % 2], pairs[1 - turn % 2]
        for command in [coming.start("deploy"), leaving.start("down")]:
            command.wait().expect(0)
        assert f"{visitor.name()}.test" == visitor.domain


@pytest.mark.long
def test_a_replaced_proxy_serves_its_domain_and_a_broken_update_changes_none(project_on, rig, host):
    project, visitor = deployable(project_on, rig, host, "shop")
    project.deploy()
    project.deploy("--recreate-proxies")
    with visitor.steadily() as answers:
        api = served(project, "v2", "new.shop.test", proxy=project.files)
        project.compose(api=api | {"command": ["false"]})
        project.deploy(code=1)
        assert Visitor(rig, host, "new.shop.test").status(secure=False) == 404
        project.compose(api=served(project, "v2", "shop.test", proxy=project.files | {"drain": 60}))
        project.deploy()
        wait_for(lambda: answers[-1] == "v2")
    assert set(answers) == {"shop", "v2"}
