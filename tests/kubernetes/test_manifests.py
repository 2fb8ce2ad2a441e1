"""Tests of the translation from a Compose file to manifests. Only the last two need a cluster."""

import base64
import itertools
import json
import re

import pytest
import yaml

from readyup.cli.output.manifests import render_manifests
from readyup.providers.kubernetes.export import manifests
from readyup.providers.kubernetes.objects import names
from readyup.providers.kubernetes.pods import pod
from readyup.providers.kubernetes.pods.condition import condition_of
from readyup.supervisor import compose
from readyup.supervisor.compose.to_spec import spec_of
from readyup.supervisor.errors import ConfigError
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.spec import Service
from support.versions import server


@pytest.fixture
def objects(tmp_path):
    def make(top=None, target=None, show_secrets=True, emit=lambda _: None, **keys):
        ours = {"x-readyup": keys.pop("ours", {})}
        data = {"services": {"api": {"image": "api:1", **ours, **keys}}, **(top or {})}
        spec = spec_of(compose.read_mapping(data, name="shop", cwd=tmp_path))
        return manifests(spec, target or {}, None, emit, show_secrets=show_secrets)

    return make


def pod_of(found):
    return found[-1]["spec"]["template"]["spec"]


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ({"volumes": ["./data:/data"]}, "volumes[0]: on Kubernetes, the writable bind mount"),
        ({"volumes": ["/etc/ssl:/ssl:ro"]}, "volumes[0]: on Kubernetes, an absolute bind mount"),
        ({"volumes": ["./absent:/a:ro"]}, "volumes[0]: "),
        ({"network_mode": "host"}, "network_mode: on Kubernetes"),
        ({"devices": ["/dev/fuse"]}, "devices: on Kubernetes"),
        ({"pid": "host"}, "pid: on Kubernetes"),
        ({"stop_signal": "SIGINT"}, "stop_signal: on Kubernetes"),
        ({"user": "nobody"}, "user: on Kubernetes"),
        ({"ours": {"ready": "healthcheck"}}, "x-readyup.ready: on Kubernetes"),
        ({"ours": {"handler": "a:b", "tasks": {"ephemeral": True}}}, "x-readyup.tasks.ephemeral"),
    ],
)
def test_a_key_that_kubernetes_cannot_support_is_refused_by_name(objects, keys, named):
    with pytest.raises(ConfigError, match=re.escape(f"services.api.{named}")):
        objects(**keys)


def test_a_mount_too_large_for_a_config_map_is_refused(objects, tmp_path):
    (tmp_path / "model").write_bytes(bytes(2**20 + 1))
    with pytest.raises(ConfigError, match="holds over 1 MiB"):
        objects(volumes=["./model:/model:ro"])


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"expose": ["80"]}, {"tcpSocket": {"port": 80}}),
        ({"expose": ["80", "81"]}, None),
        ({"ours": {"ready": {"exec": ["test", "$(A)"]}}}, {"exec": {"command": ["test", "$$(A)"]}}),
        ({"healthcheck": {"test": "ok"}}, {"exec": {"command": ["/bin/sh", "-c", "ok"]}}),
        (
            {"ours": {"ready": {"http": {"port": 1, "headers": {"a": "b"}}}}},
            {"tcpSocket": {"port": 1}},
        ),
        ({"ours": {"ready": {"log": "up"}}}, None),
    ],
)
def test_probes_become_readiness_probes_where_the_kubelet_supports_them(objects, keys, expected):
    probe = pod_of(objects(**keys))["containers"][0].get("readinessProbe")
    assert (probe and {k: v for k, v in probe.items() if isinstance(v, dict)}) == expected


def test_a_handler_gets_the_agent_kit_and_a_grace_period_for_draining(objects):
    found = objects(ours={"handler": "a:b", "tasks": {"drain": "10m"}})

    [kit] = [it for it in found if it["kind"] == "ConfigMap"]
    [grace] = [it["data"]["READYUP_GRACE"] for it in found if "READYUP_GRACE" in it.get("data", ())]
    assert any(key.endswith("tasks.lua") for key in kit["data"])
    assert (pod_of(found)["terminationGracePeriodSeconds"], base64.b64decode(grace)) == (
        605,
        b"600",
    )
    assert pod_of(found)["automountServiceAccountToken"] is False


def test_secret_values_appear_only_in_secrets_and_are_masked_by_default(objects):
    key = "sk-0123456789abcdef"
    keys = {"environment": {"API_KEY": key}, "command": ["run", f"--key={key}"]}
    encoded = base64.b64encode(key.encode()).decode()

    shown = objects(**keys)
    assert key not in str(shown)
    assert encoded in str(shown)
    [secret] = [it for it in objects(show_secrets=False, **keys) if it["kind"] == "Secret"]
    assert secret["data"] == {"PYTHONUNBUFFERED": "MQ==", "API_KEY": "***", "READYUP_ARGS_1": "***"}


def test_files_that_hold_a_secret_are_not_put_in_a_config_map(objects, tmp_path, monkeypatch):
    monkeypatch.setenv("TOKEN", "sesame")
    key = "sk-0123456789abcdef"
    (tmp_path / "app").mkdir()
    (tmp_path / "app/.env").write_text(f"API_KEY={key}")
    configs = {"keyed": {"content": f"key: {key}"}, "plain": {"content": "size: 1"}}
    configs["token"] = {"environment": "TOKEN"}

    found = objects(
        {"configs": configs},
        environment={"API_KEY": key},
        configs=list(configs),
        volumes=["./app:/app:ro"],
    )

    assert key not in str(found)
    assert [it["kind"] for it in found[:4]] == ["Secret", "Secret", "ConfigMap", "Secret"]


@pytest.mark.parametrize("entrypoint", ["", [], [""]])
def test_an_empty_entrypoint_runs_the_command_directly(objects, entrypoint):
    [container] = pod_of(objects(entrypoint=entrypoint, command=["run", "it"]))["containers"]
    assert (container["command"], container.get("args")) == (["run", "it"], None)


def test_a_health_check_that_waits_for_a_closed_port_names_it(objects):
    keys = {"healthcheck": {"test": ["CMD", "true"]}, "expose": ["5678"]}
    data = objects(**keys)[-1]["spec"]["template"]
    data["metadata"] |= {"name": "api", "uid": "1"}
    data["status"] = {"containerStatuses": [{"name": "main", "state": {"running": {}}}]}
    spec = Revision("shop", {"api": Service("api", keys)})

    condition = condition_of(spec, pod.pod_of(data, 0, 0, None), None, 0)

    assert condition.detail.endswith("or nothing listens on its declared port 5678")


@pytest.mark.parametrize(
    ("keys", "warning"),
    [
        ({"healthcheck": {"test": "check sesame"}}, "a secret in a probe"),
        ({"ours": {"ready": {"exec": ["check", "sesame"]}}}, "a secret in a probe"),
        ({"pre_stop": [{"command": "leave sesame"}]}, "a secret in a probe"),
        ({"labels": {"login": "sesame"}}, "a secret in a probe"),
        ({"healthcheck": {"test": "check $$PASSWORD"}, "command": "run sesame"}, None),
        ({"build": "."}, "nothing is built, since the target has no `registry`"),
    ],
)
def test_an_exposed_secret_or_a_skipped_build_gets_a_warning(objects, keys, warning):
    events = []
    objects(emit=events.append, environment={"PASSWORD": "sesame"}, **keys)
    assert warning in events[0].text if warning else events == []


def test_a_pod_with_two_volumes_has_affinity_to_the_pods_that_use_either(objects):
    found = objects({"volumes": {"one": {}, "two": {}}}, volumes=["one:/one", "two:/two"])

    affinity = pod_of(found)["affinity"]["podAffinity"]
    preferred = affinity["preferredDuringSchedulingIgnoredDuringExecution"]
    required = affinity["requiredDuringSchedulingIgnoredDuringExecution"]
    assert [it["podAffinityTerm"] for it in preferred] == required
    assert len(required) == 2


def test_compose_names_become_distinct_valid_dns_labels():
    given = ["a_b", "a-b", "A-b", "a.b", "9a", "x" * 70, "x" * 71]
    made = {names.dns_label(text) for text in given}

    assert len(made) == len(given)
    assert all(re.fullmatch("[a-z]([a-z0-9-]{0,61}[a-z0-9])?", name) for name in made)


def test_kubectl_reads_printed_text_as_text(site):
    parts = ["", "0", "8", "e3", "E+3", ".", "-", "+", "_", "0o7", "0X1F", "0b1", ":3", "y", "N"]
    words = {"on", "No", "null", "~", ".inf", "-.INF", ".NaN", "2025-1-2", "<<", "=", "0x1p-2"}
    texts = sorted(words.union(map("".join, itertools.product(parts, repeat=3))))
    notes = {"kind": "ConfigMap", "apiVersion": "v1", "metadata": {"name": "notes"}}
    notes["data"] = {f"k{n}": it for n, it in enumerate(texts)} | {"y": "", "1e3": ""}

    printed = render_manifests([notes])
    read = site.namespace.kubectl("create", "--dry-run=server", "-ojson", "-f", "-", input=printed)

    assert json.loads(read)["data"] == notes["data"]


def test_printed_manifests_run_and_a_deploy_adopts_them(site):
    keys = {"read_only": True, "tmpfs": ["/tmp:size=1m"], "cap_drop": ["ALL"], "cpus": 0.5}
    keys |= {"environment": {"ODD": "😀 \u2028 $$(HOME)"}, "labels": {"team": "two words 😀"}}
    site.compose(my_api=server(site, 1, **keys))

    printed = site.run(
        "config", "--manifests", "--show-secrets", env={"KUBECONFIG": "/none"}
    ).stdout
    manager = f"--field-manager=readyup-{site.name}"
    site.namespace.kubectl("apply", "--server-side", manager, "-f", "-", input=printed)
    site.namespace.kubectl(
        "wait", "--for=condition=Available", "deployments", "--all", "--timeout=90s"
    )

    assert [it["kind"] for it in yaml.safe_load_all(printed)][-2:] == ["Secret", "Deployment"]
    before = site.pods()
    assert [it["state"] for it in site.replicas("my_api")] == ["ready"]
    site.deploy()
    assert site.pods() == before
    assert site.run("exec", "my_api", "--", "sh", "-c", "echo $ODD").stdout == "😀 \u2028 $(HOME)\n"
