"""Tests that the simulated engine behaves like real Docker wherever data safety depends on it."""

from contextlib import closing, contextmanager

import pytest

from support import free_port
from support.raw_engines import RealEngine, SimulatedEngine
from support.simulator.engine import ApiError

pytestmark = pytest.mark.parametrize("backend", ["simulated", "docker"])


@pytest.fixture
def api(backend, request):
    if backend == "simulated":
        yield SimulatedEngine()
    else:
        with closing(RealEngine(request.getfixturevalue("project"))) as real:
            yield real


@contextmanager
def refused(status, words):
    with pytest.raises(ApiError, match=words) as caught:
        yield
    assert caught.value.status == status, caught.value


def policy(name, retries=0):
    return {"RestartPolicy": {"Name": name, "MaximumRetryCount": retries}}


def published(port, address="127.0.0.1", protocol="tcp"):
    return {"PortBindings": {f"80/{protocol}": [{"HostIp": address, "HostPort": str(port)}]}}


def status(api, container):
    return api.state(container)["Status"]


def wait_for_exit(api, container):
    """Wait for the container's final exit, and return its exit code and restart count."""
    api.until(lambda: status(api, container) == "exited")
    return api.state(container)["ExitCode"], api.inspect(container)["RestartCount"]


def waiting_to_restart(api, **options):
    """Return a container in the pause before a restart, once that is 6.4 seconds long."""
    container = api.run("exit=3", **policy("always"), **options)

    def is_backing_off():
        found = api.inspect(container)
        return found["RestartCount"] >= 7 and found["State"]["Status"] == "restarting"

    api.until(is_backing_off)
    return container


def aliases(api, container, network):
    """Return the aliases without the container's short id, which Docker adds at varying times."""
    return set(api.endpoints(container)[network]["Aliases"] or ()) - {container[:12]}


# Volumes


def test_creating_a_volume_that_exists_keeps_its_labels(api):
    name = api.volume(maker="first")

    again = api.post("/volumes/create", {"Name": name, "Labels": {"maker": "second", "new": ""}})
    api.create(Mounts=[api.mount(name, maker="third")])

    assert again["Labels"] == api.labels | {"maker": "first"}
    assert api.get(f"/volumes/{name}")["Labels"] == again["Labels"]


def test_creating_a_container_creates_a_missing_named_volume(api):
    mounted, bound = api.name(), api.name()

    api.create(Mounts=[api.mount(mounted, maker="mount")], Binds=[f"{bound}:/other:rw"])

    assert api.get(f"/volumes/{mounted}")["Labels"] == api.labels | {"maker": "mount"}
    assert not api.get(f"/volumes/{bound}")["Labels"]


def test_a_volume_cannot_be_deleted_while_any_container_has_it(api):
    name = api.volume()
    container = api.create(Mounts=[api.mount(name) | {"ReadOnly": True}])

    for action in ("start", "kill"):
        with refused(409, "volume is in use"):
            api.delete(f"/volumes/{name}")
        api.post(f"/containers/{container}/{action}")
    with refused(409, "volume is in use"):
        api.delete(f"/volumes/{name}", force=True)

    api.delete(f"/containers/{container}", force=True)
    api.delete(f"/volumes/{name}")
    assert api.listed("volumes") == set()


def test_removal_with_v_deletes_anonymous_volumes_and_keeps_named_ones(api):
    made_before, made_with_it, bound = api.volume(), api.name(), api.volume()
    mounts = [api.mount(), api.mount(made_before, "/a"), api.mount(made_with_it, "/b")]
    container = api.create(Mounts=mounts, Binds=[f"{bound}:/c:rw"])
    assert len(api.listed("volumes")) == 4

    api.delete(f"/containers/{container}", v=True)

    assert api.listed("volumes") == {made_before, made_with_it, bound}


def test_removal_without_v_keeps_an_anonymous_volume(api):
    container = api.create(Mounts=[api.mount()])
    anonymous = api.volume_at(container)

    api.delete(f"/containers/{container}", v=False)

    assert len(anonymous) == 64
    assert api.listed("volumes") == {anonymous}


@pytest.mark.parametrize("first", ["maker", "borrower"])
def test_removal_with_v_keeps_an_anonymous_volume_that_is_in_use_or_named_in_mounts(api, first):
    maker = api.create(Mounts=[api.mount()])
    anonymous = api.volume_at(maker)
    containers = {"maker": maker, "borrower": api.create(Mounts=[api.mount(anonymous)])}

    api.delete(f"/containers/{containers.pop(first)}", v=True)
    assert api.listed("volumes") == {anonymous}

    [(last, container)] = containers.items()
    api.delete(f"/containers/{container}", v=True)
    assert api.listed("volumes") == (set() if last == "maker" else {anonymous})


def test_an_images_volume_is_anonymous_unless_something_is_mounted_there(api):
    image, named = api.image_with_volume("/data"), api.volume()
    plain, covered = api.create(image=image), api.create(image=image, Mounts=[api.mount(named)])
    anonymous = api.volume_at(plain)
    assert api.volume_at(covered) == named
    assert api.get(f"/volumes/{anonymous}")["Name"] == anonymous

    api.delete(f"/containers/{plain}", v=True)

    with refused(404, "no such volume"):
        api.get(f"/volumes/{anonymous}")


def test_a_tmpfs_takes_the_place_of_an_images_volume(api):
    mounts = [{"Type": "tmpfs", "Target": "/data"}]
    container = api.create(image=api.image_with_volume("/data"), Mounts=mounts)

    found = api.inspect(container)["Mounts"]

    assert [it["Type"] for it in found if it["Destination"] == "/data"] == ["tmpfs"]


# Names


def test_a_name_is_taken_until_its_container_is_renamed_or_removed(api):
    name = api.name()
    first, second = api.create(name=name), api.create()

    with refused(409, "is already in use"):
        api.create(name=name, Mounts=[api.mount(api.name())])
    assert api.listed("volumes") == set()
    with refused(409, "is already in use"):
        api.post(f"/containers/{second}/rename", name=name)
    with refused(400, "same name"):
        api.post(f"/containers/{first}/rename", name=name)

    api.post(f"/containers/{first}/rename", name=api.name())
    api.post(f"/containers/{second}/rename", name=name)
    assert api.inspect(name)["Id"] == second
    api.delete(f"/containers/{second}")
    assert api.inspect(api.create(name=name))["Name"] == f"/{name}"


def test_a_second_network_with_the_same_name_is_refused(api):
    name = api.network(maker="first")

    with refused(409, "already exists"):
        api.network(name, maker="second")

    found = api.get(f"/networks/{name}")
    assert found["Labels"]["maker"] == "first"
    assert api.get(f"/networks/{found['Id']}")["Name"] == name


def test_what_does_not_exist_is_refused_with_404(api):
    name, network, kinds = api.name(), api.network(), ("networks", "volumes")
    requests = [
        ("GET", f"/containers/{name}/json", None),
        ("DELETE", f"/containers/{name}", None),
        *(("POST", f"/containers/{name}/{it}", None) for it in ("start", "stop", "kill")),
        ("POST", f"/containers/{name}/update", policy("no")),
        ("POST", f"/networks/{network}/connect", {"Container": name}),
        ("POST", f"/networks/{network}/disconnect", {"Container": name}),
        *((verb, f"/{it}/{name}", None) for verb in ("GET", "DELETE") for it in kinds),
        ("GET", f"/images/{name}/json", None),
    ]

    for method, path, body in requests:
        with refused(404, name):
            api.request(method, path, body, {})
    with refused(404, "No such image"):
        api.create(image=name)


# Ports


def test_a_port_is_taken_only_while_its_container_runs(api):
    port = free_port()
    first, second = api.run(**published(port)), api.create(**published(port))

    with refused(500, "port is already allocated"):
        api.post(f"/containers/{second}/start")
    state = api.state(second)
    assert (state["Status"], state["ExitCode"]) == ("created", 128)
    assert "port is already allocated" in state["Error"]

    api.post(f"/containers/{first}/stop")
    api.post(f"/containers/{second}/start")
    state = api.state(second)
    assert (state["Status"], state["ExitCode"], state["Error"]) == ("running", 0, "")


def test_a_port_is_free_for_another_protocol_or_address(api):
    port = free_port()
    api.run(**published(port))

    others = [api.run(**published(port, protocol="udp")), api.run(**published(port, "127.0.0.2"))]

    assert [status(api, it) for it in others] == ["running", "running"]


def test_ports_that_the_engine_picks_do_not_clash(api):
    containers = [api.run(**published(port)) for port in ("", "", 0, 0)]

    assert api.listed("containers") == set(containers)


# Starts, stops and restart policies


@pytest.mark.parametrize(("name", "code"), [("no", 0), ("no", 3), ("on-failure", 0)])
def test_an_exit_that_the_policy_does_not_cover_is_final(api, name, code):
    assert wait_for_exit(api, api.run(f"exit={code}", **policy(name))) == (code, 0)


@pytest.mark.parametrize(
    ("name", "code"), [("always", 0), ("unless-stopped", 0), ("on-failure", 3)]
)
def test_an_exit_that_the_policy_covers_is_followed_by_a_restart(api, name, code):
    container = api.run(f"exit={code}", **policy(name))
    first = api.state(container)["StartedAt"]

    api.until(lambda: status(api, container) == "restarting")
    assert api.inspect(container)["RestartCount"] > 0
    api.until(lambda: api.state(container)["StartedAt"] != first)


def test_on_failure_stops_after_its_retries_and_a_start_resets_the_count(api):
    container = api.run("exit=3", **policy("on-failure", 2))
    assert wait_for_exit(api, container) == (3, 2)

    api.post(f"/containers/{container}/update", policy("no"))
    api.post(f"/containers/{container}/start")

    assert wait_for_exit(api, container) == (3, 0)


@pytest.mark.parametrize("action", ["stop", "kill"])
@pytest.mark.parametrize("name", ["always", "unless-stopped", "on-failure"])
def test_no_policy_restarts_what_was_stopped_or_killed(api, name, action):
    container = api.run(**policy(name))

    api.post(f"/containers/{container}/{action}")

    code, restarts = wait_for_exit(api, container)
    assert restarts == 0
    assert (code == 137) == (action == "kill")


def test_a_new_policy_does_not_start_an_exited_container_and_applies_from_the_next_start(api):
    container = api.run("exit=3")
    wait_for_exit(api, container)

    api.post(f"/containers/{container}/update", policy("on-failure", 1))
    assert status(api, container) == "exited"

    api.post(f"/containers/{container}/start")
    assert wait_for_exit(api, container) == (3, 1)


def test_a_container_that_waits_to_restart_counts_as_running(api):
    container = waiting_to_restart(api)
    before = api.state(container)

    assert api.listed("containers") == {container}
    with refused(409, "restarting"):
        api.delete(f"/containers/{container}")
    api.post(f"/containers/{container}/start")
    assert api.state(container) == before

    api.post(f"/containers/{container}/stop")
    assert wait_for_exit(api, container) == (3, 7)


def test_a_restart_fails_permanently_if_the_port_was_taken_during_the_backoff(api):
    port = free_port()
    other = api.create(**published(port))
    container = waiting_to_restart(api, **published(port))

    api.post(f"/containers/{other}/start")

    assert wait_for_exit(api, container) == (3, 7)
    assert "port is already allocated" in api.state(container)["Error"]


def test_a_restart_fails_permanently_if_the_network_was_removed_during_the_backoff(api):
    network = api.network()
    container = waiting_to_restart(api, network=network)

    api.delete(f"/networks/{network}")

    assert wait_for_exit(api, container) == (3, 7)
    assert "not found" in api.state(container)["Error"]


def test_a_second_start_or_stop_changes_nothing_and_a_second_kill_is_refused(api):
    container = api.create()

    for action in ("start", "stop"):
        api.post(f"/containers/{container}/{action}")
        before = api.state(container)
        api.post(f"/containers/{container}/{action}")
        assert api.state(container) == before

    with refused(409, "is not running"):
        api.post(f"/containers/{container}/kill")


def test_a_running_container_is_removed_only_by_force(api):
    container = api.run()

    with refused(409, "running"):
        api.delete(f"/containers/{container}")
    assert status(api, container) == "running"

    api.delete(f"/containers/{container}", force=True)
    assert api.listed("containers", all=True) == set()


# Networks


def test_only_a_running_container_holds_its_network_and_has_an_address(api):
    network = api.network()
    waiting, container = api.create(network=network), api.run(network=network)
    assert api.endpoints(container)[network]["IPAddress"]
    assert not api.endpoints(waiting)[network]["IPAddress"]

    with refused(403, "has active endpoints"):
        api.delete(f"/networks/{network}")
    api.post(f"/containers/{container}/stop")

    assert not api.endpoints(container)[network]["IPAddress"]
    api.delete(f"/networks/{network}")
    assert api.listed("networks") == set()


@pytest.mark.parametrize("running", [False, True])
def test_a_disconnect_removes_aliases_and_a_connect_sets_them(api, running):
    network = api.network()
    container = (api.run if running else api.create)(network=network, aliases=["old"])
    path, who = f"/networks/{network}", {"Container": container}
    assert aliases(api, container, network) == {"old"}

    api.post(f"{path}/disconnect", who)
    assert api.endpoints(container) == {}
    with refused(500, "is not connected"):
        api.post(f"{path}/disconnect", who)

    api.post(f"{path}/connect", who | {"EndpointConfig": {"Aliases": ["new"]}})
    api.post(f"/containers/{container}/start")
    assert aliases(api, container, network) == {"new"}
    assert api.endpoints(container)[network]["NetworkID"] == api.get(path)["Id"]


def test_a_second_connect_is_ignored_and_is_refused_once_the_container_runs(api):
    network = api.network()
    container = api.create(network=network, aliases=["old"])
    path, who = f"/networks/{network}/connect", {"Container": container}

    api.post(path, who | {"EndpointConfig": {"Aliases": ["new"]}})
    api.post(f"/containers/{container}/start")
    assert aliases(api, container, network) == {"old"}

    with refused(403, "already exists in network"):
        api.post(path, who)


@pytest.mark.parametrize("has_run", [False, True])
def test_a_container_whose_network_was_removed_does_not_start(api, has_run):
    network = api.network()
    container = (api.run if has_run else api.create)(network=network)
    api.post(f"/containers/{container}/stop")
    api.delete(f"/networks/{network}")

    with refused(404, "network .* not found"):
        api.post(f"/containers/{container}/start")

    assert status(api, container) == ("exited" if has_run else "created")
    assert "not found" in api.state(container)["Error"]


def test_a_recreated_network_works_only_for_a_container_that_never_ran(api):
    network = api.network()
    fresh, used = api.create(network=network), api.run(network=network)
    api.post(f"/containers/{used}/stop")
    api.delete(f"/networks/{network}")
    api.network(network)

    api.post(f"/containers/{fresh}/start")
    with refused(404, "network .* not found"):
        api.post(f"/containers/{used}/start")
    assert api.listed("containers") == {fresh}

    api.post(f"/networks/{network}/disconnect", {"Container": used})
    api.post(f"/networks/{network}/connect", {"Container": used})
    api.post(f"/containers/{used}/start")
    assert api.listed("containers") == {fresh, used}


# Lists


@pytest.mark.parametrize("kind", ["containers", "networks", "volumes"])
def test_all_label_filters_must_match_by_key_or_by_whole_value(api, kind):
    make = {
        "containers": lambda **labels: api.create(labels=labels),
        "networks": api.network,
        "volumes": api.volume,
    }[kind]
    both, longer, empty = make(a="1", b="2"), make(a="12"), make(a="")

    def matching(*labels):
        return api.listed(kind, {"label": labels}, all=True)

    assert matching("a") == {both, longer, empty}
    assert matching("a=1") == matching("a", "b=2") == {both}
    assert matching("a=") == {empty}
    assert matching("a=12", "b") == matching("a=1", "a=12") == set()


def test_a_list_of_containers_has_only_running_ones_unless_all_are_asked_for(api):
    created, running, exited = api.create(), api.run(), api.run("exit=0")
    wait_for_exit(api, exited)

    assert api.listed("containers", all=False) == {running}
    assert api.listed("containers", all=True) == {created, running, exited}


def test_a_volume_is_dangling_if_no_container_has_it(api):
    unused, used = api.volume(), api.volume()
    container = api.create(Mounts=[api.mount(used)])

    assert api.listed("volumes", {"dangling": ["true"]}) == {unused}
    assert api.listed("volumes", {"dangling": ["false"]}) == {used}

    api.delete(f"/containers/{container}")
    assert api.listed("volumes", {"dangling": ["true"]}) == {unused, used}
