"""Where Podman, the containerd store and newer engines need something else than Docker 20.10."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from readyup.providers.docker.api.client import ConflictError, error_for_status
from readyup.providers.docker.api.engine_kind import can_lose_data_in_copy
from readyup.providers.docker.api.image_platforms import inspect_image
from readyup.providers.docker.api.inspection import KIT_PATH
from readyup.providers.docker.podman.containers import corrected
from readyup.providers.docker.podman.creation import prepare, refuse_unsupported
from readyup.providers.docker.translate.request import EngineSettings, container_request
from readyup.providers.docker.usage import read_usage
from readyup.providers.local.endpoint import Endpoint
from readyup.providers.ssh.images.transfer import registry_digest
from readyup.supervisor.backend.containers import Completed
from readyup.supervisor.backend.runtime import Launch
from readyup.supervisor.errors import ConfigError
from readyup.supervisor.model.image_tags import Holder, is_readyups, parse_tag
from readyup.supervisor.model.replica import (
    NAME_LABEL,
    PROJECT_LABEL,
    SERVICE_LABEL,
    SLOT_LABEL,
    HealthSchedule,
)
from readyup.supervisor.planner.condition import assess
from readyup.supervisor.planner.deploy.addresses import with_addresses
from readyup.supervisor.planner.deploy.changes import changes
from readyup.supervisor.planner.observation import Evidence, Observation
from readyup.supervisor.probes.command import Healthcheck
from readyup.supervisor.util import clock
from readyup.supervisor.util.masking import Masker
from support.plans import goal, replica, seen, service, spec

CLASSIC = {"DriverStatus": [["Backing Filesystem", "extfs"]]}
CONTAINERD = {"DriverStatus": [["driver-type", "io.containerd.snapshotter.v1"]]}
PODMAN = {"BuildahVersion": "1.43.2"}
MAC = "02:42:ac:11:00:77"


@pytest.mark.parametrize(
    ("version", "info", "is_at_risk"),
    [
        ((1, 41), CLASSIC, True),
        ((1, 42), CLASSIC, True),
        ((1, 43), {}, False),
        ((1, 41), PODMAN, False),
    ],
)
def test_only_docker_before_24_can_lose_data_in_a_copy(version, info, is_at_risk):
    assert can_lose_data_in_copy(SimpleNamespace(version=version, info=info)) is is_at_risk


@pytest.mark.parametrize(
    ("config", "key"),
    [
        ({"links": ["db:data"]}, "links"),
        ({"external_links": ["other:data"]}, "external_links"),
        ({"links": ["db"], "network_mode": "bridge"}, "links"),
    ],
)
def test_podman_is_refused_a_link_that_it_would_ignore(config, key):
    api, plain = service("api", "v1", **config), service("web", "v1", links=["db"])

    with pytest.raises(
        ConfigError, match=rf"^services\.api\.{key}: Podman does not support links[^\n]*$"
    ):
        refuse_unsupported(spec(api, plain), [api, plain])


def test_podman_is_refused_domains():
    api = service("api", "v1", {"proxy": {"domains": ["shop.test"]}})

    with pytest.raises(ConfigError, match=r"services\.api\.x-readyup\.proxy\.domains: .* Podman"):
        refuse_unsupported(spec(api), [api])


def test_podmans_answer_to_a_name_that_is_taken_is_a_conflict():
    assert isinstance(error_for_status(500, "create: that name is already in use"), ConflictError)
    assert not isinstance(error_for_status(500, "no space left on device"), ConflictError)


def test_readyups_tags_are_known_by_the_long_names_that_podman_lists():
    holder = Holder.of_ledger("shop", "/state")
    tag = holder.kept_tag("0" * 16)

    assert parse_tag(f"docker.io/library/{tag}").holder == holder
    assert is_readyups(f"docker.io/library/{tag}")
    assert not is_readyups(f"docker.io/someone/{tag}")
    assert not is_readyups("readyup-kept-by-me:1")


def unchecked_by_its_engine(monkeypatch, probe, codes, *, proven):
    """Return a function that lets time pass, and returns whether the probe then passes."""
    now, codes, memory = [100.0], iter(codes), {}
    monkeypatch.setattr(clock, "monotonic", lambda: now[0])
    running = replica("a", service("api", "v1"), health="starting", healthcheck=("check",))
    target = SimpleNamespace(
        replica=replace(running, health_schedule=HealthSchedule(interval=30, retries=2)),
        proven=proven,
        age=0.0,
        exec=lambda *_: Completed(next(codes)),
        memory=lambda probe, make: memory.setdefault(probe, make()),
    )

    def passes_after(seconds):
        now[0] += seconds
        target.age += seconds
        return probe.check(target).ok

    return passes_after


def test_a_check_that_the_engine_does_not_run_passes_without_early_checks(monkeypatch):
    probe = Healthcheck(early=False)
    passes_after = unchecked_by_its_engine(monkeypatch, probe, [1, 0, 0], proven=False)

    assert [*map(passes_after, [29, 1, 29, 1, 2])] == [False, False, False, True, True]


def test_a_check_that_the_engine_does_not_repeat_fails_after_its_retries(monkeypatch):
    codes = [0, 1, 0, 1, 1, 1, 0]
    passes_after = unchecked_by_its_engine(monkeypatch, Healthcheck(), codes, proven=True)

    waits = [0, 29, 1, 30, 30, 30, 2, 2]
    assert [*map(passes_after, waits)] == [True, True, True, True, True, False, False, True]


def test_a_check_that_the_engine_does_not_repeat_is_not_left_to_the_engine():
    api = service("api", "v1", {"ready": [{"kind": "healthcheck"}]})
    running = replica("a", api, health="starting", health_schedule=HealthSchedule(10, retries=2))
    failing = Observation((running,), {"a": Evidence("run", ready_at=1, failing_since=100)})

    assert [assess(spec(api), running, failing, it).state for it in (119, 121)] == [
        "unready",
        "failed",
    ]


@pytest.mark.parametrize("order", ["start-first", "stop-first"])
def test_on_podman_a_plan_warns_of_a_new_address_in_any_order(order):
    keys = {"deploy": {"update_config": {"order": order}}, "networks": {"default": None}}
    old, new = service("api", "v1", **keys), service("api", "v2", **keys)
    web = service("web", "v1", depends_on={"api": {"condition": "service_started"}})
    api = replica("a", old, endpoints={"shop_default": "10.0.0.2"})
    running = [corrected(it, {}) for it in (api, replica("w", web))]
    found = seen(*running, ready=running)
    wanted = with_addresses(goal(spec(new, web), *running), found, None, {})

    warning = changes(wanted, spec(old, web), found, 2, Masker())[0].reasons[-1]

    assert "a new address, and web may have cached" in warning
    assert "stop-first" not in warning


@pytest.mark.parametrize(
    ("targets", "auto_remove", "count"),
    [(["/data", KIT_PATH], False, 2), (["/data"], True, 0), ([KIT_PATH], False, 0)],
)
def test_podman_gets_labels_on_the_volumes_that_go_with_a_one_off(targets, auto_remove, count):
    created, options = [], {"Labels": {NAME_LABEL: "shop-api-run-1"}}
    api = SimpleNamespace(call=lambda method, path, body: created.append(body))
    mounts = [{"Type": "volume", "Target": it, "VolumeOptions": options} for it in targets]
    body = {"Env": [], "NetworkingConfig": {"EndpointsConfig": {}}}
    body["HostConfig"] = {"Mounts": mounts, "AutoRemove": auto_remove}

    sent = prepare(api, spec(), body, {})["HostConfig"]["Mounts"]

    assert created == [{"Name": it["Source"], **options} for it in sent if "Source" in it]
    assert len(created) == count


def test_podmans_cpu_is_measured_between_two_samples(monkeypatch):
    def sample(second, used):
        cpu = {"cpu_usage": {"total_usage": used}, "system_cpu_usage": used, "online_cpus": 4}
        return {"read": f"2030-01-01T00:00:0{second}Z", "cpu_stats": cpu}

    samples = iter([sample(0, 7e9), sample(2, 8e9)])
    api = SimpleNamespace(info=PODMAN, get=lambda path, stream: next(samples))
    monkeypatch.setattr(clock, "sleep", lambda seconds: None)

    usage = read_usage({"local": SimpleNamespace(api=api)}, [replica("a", service("api", "v1"))])

    assert usage["a"].cpu_percent == 50


def test_an_image_with_no_settings_for_the_engines_cpu_is_described_for_the_one_it_has():
    def get(path, manifests=False, platform=None):
        if platform:
            return {"Id": "manifest", "Architecture": platform["architecture"], "Config": {"a": 1}}
        platforms = [{"os": "linux", "architecture": it} for it in ("arm64", "amd64")]
        listed = [
            {"Kind": "image", "Available": it is platforms[1], "ImageData": {"Platform": it}}
            for it in platforms
        ]
        return {"Id": "index", "Architecture": "", "Manifests": listed if manifests else None}

    api = SimpleNamespace(get=get, info=CONTAINERD, version=(1, 49))

    expected = {"Id": "index", "Architecture": "amd64", "Config": {"a": 1}}
    assert inspect_image(api, "api", "linux/amd64") == inspect_image(api, "api") == expected


@pytest.mark.parametrize("version", [(1, 41), (1, 44), (1, 52)])
def test_a_mac_address_on_the_default_bridge_is_sent_where_the_engine_reads_it(version):
    api = service("api", "v1", network_mode="bridge", mac_address=MAC)
    labels = {PROJECT_LABEL: "shop", SERVICE_LABEL: "api", SLOT_LABEL: "1"}
    launch = Launch(spec(api), api, 1, "shop-api-1", labels, {}, {})

    body = container_request(launch, "api", EngineSettings(version, "", {}, None), "")

    endpoint = body["NetworkingConfig"]["EndpointsConfig"].get("bridge", {})
    assert (body if version < (1, 44) else endpoint)["MacAddress"] == MAC


@pytest.mark.parametrize(
    ("info", "name", "is_built", "expected"),
    [
        (CLASSIC, "shop/api:1", True, "shop/api@sha256:1"),
        (CONTAINERD, "shop/api:1", True, ""),
        (CONTAINERD, "shop/api:1", False, "shop/api@sha256:1"),
        (CONTAINERD, "readyup/packed-store:1", False, ""),
        (PODMAN, "shop/api:1", True, ""),
    ],
)
def test_a_digest_is_used_only_if_a_registry_may_have_it(info, name, is_built, expected):
    names = [name] if info is CLASSIC else ["readyup-kept:x", name]
    image = {"RepoDigests": [f"{it.partition(':')[0]}@sha256:1" for it in names]}

    assert registry_digest(SimpleNamespace(info=info), image, name, is_built=is_built) == expected


@pytest.mark.parametrize("socket", ["docker.sock", "podman/podman.sock"])
def test_the_connection_error_names_a_rootless_engines_socket(socket, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(tmp_path))
    (tmp_path / "podman").mkdir()
    (tmp_path / socket).touch()

    remedy = Endpoint({"base_url": f"unix://{tmp_path}/none.sock"}).remedy

    assert remedy.endswith(f"export DOCKER_HOST=unix://{tmp_path}/{socket}")


def test_the_connection_error_says_how_to_start_podmans_socket(tmp_path, monkeypatch):
    (tmp_path / "podman").touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr("readyup.providers.local.endpoint._other_sockets", list)

    remedy = Endpoint({"base_url": f"unix://{tmp_path}/none.sock"}).remedy

    assert "To use Podman, run `" in remedy
    assert "export DOCKER_HOST=unix://" in remedy
