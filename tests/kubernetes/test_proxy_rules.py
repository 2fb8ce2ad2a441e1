"""Tests of what `proxy`, `domains` and `verify` become on Kubernetes. None needs a cluster."""

import re
from dataclasses import replace

import pytest

from readyup.providers.kubernetes.export import manifests
from readyup.providers.kubernetes.objects.drain import Drain, drain_in
from readyup.providers.kubernetes.objects.previews import with_previews
from readyup.providers.kubernetes.planner.routes import refuse_taken_domains, serving_template
from readyup.providers.kubernetes.pods.pod import Pod
from readyup.supervisor import compose
from readyup.supervisor.compose.to_spec import spec_of
from readyup.supervisor.errors import ConfigError
from readyup.supervisor.model.replica import Replica

NGINX = "nginx.ingress.kubernetes.io"
ISSUER = "cert-manager.io/cluster-issuer"
DOMAIN = {"domains": "shop.example.com"}
SMOKE = {"smoke": {"image": "tests:1", "x-readyup": {"verify": True}}}


@pytest.fixture
def warnings():
    return []


@pytest.fixture
def export(tmp_path, warnings):
    def make(proxy=True, *, ours=None, top=None, target=None, others=None, **keys):
        settings = ({} if proxy is None else {"proxy": proxy}) | (ours or {})
        api = {"image": "api:1", "expose": ["80"], "x-readyup": settings, **keys}
        data = {"services": {"api": api, **(others or {})}, "volumes": {"data": {}}, **(top or {})}
        spec = spec_of(compose.read_mapping(data, name="shop", cwd=tmp_path))
        return manifests(
            spec, target or {}, None, lambda it: warnings.append(it.text), show_secrets=True
        )

    return make


def of_kind(found, kind):
    return [it for it in found if it["kind"] == kind]


def pod_of(found):
    return of_kind(found, "Deployment")[0]["spec"]["template"]["spec"]


def strategy_of(found):
    return of_kind(found, "Deployment")[0]["spec"]["strategy"]


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ({"ours": {"canary": True}}, "services.api.x-readyup.canary"),
        ({"proxy": {"hold": "5s"}}, "services.api.x-readyup.proxy.hold"),
        ({"proxy": {"session_header": "X-Id"}}, "services.api.x-readyup.proxy.session_header"),
        ({"proxy": {"proxy_protocol": True}}, "services.api.x-readyup.proxy.proxy_protocol"),
        ({"proxy": {"trusted_proxies": "10.0.0.0/8"}}, "x-readyup.proxy.trusted_proxies"),
        ({"proxy": {"drain": "1m"}, "ours": {"handler": "a:b"}}, "x-readyup.proxy.drain"),
        ({"top": {"x-readyup": {"acme": {"directory": "https://ca.test"}}}}, "acme.directory"),
    ],
)
def test_what_a_service_cannot_do_is_refused_by_name(export, keys, named):
    with pytest.raises(ConfigError, match=rf"{re.escape(named)}: on Kubernetes, .*; \w+"):
        export(**keys)


@pytest.mark.parametrize(
    ("keys", "warning"),
    [
        ({"proxy": {"hold": 0, "proxy_protocol": False}}, None),
        ({"ours": {"ready": {"mcp": {"port": 80}}}}, "MCP session does not stick"),
        ({"proxy": DOMAIN}, "default certificate"),
        ({"proxy": DOMAIN, "target": {"cluster_issuer": "acme"}}, None),
        ({"expose": ["80", "81"]}, "before it listens"),
        ({"volumes": ["data:/data"]}, "stops its old pods first (a writable mount)"),
        ({"ours": {"handler": "a:b"}}, "does not wait for its connections"),
    ],
)
def test_what_differs_on_a_cluster_gets_a_warning(export, warnings, keys, warning):
    export(**keys)
    assert [warning in it for it in warnings] == [True] if warning else warnings == []


@pytest.mark.parametrize(
    ("proxy", "replicas", "has_proxy"),
    [(True, 1, True), (None, 2, True), (None, 1, False), (False, 2, False)],
)
def test_a_fixed_port_overlaps_under_a_proxy_and_several_replicas_imply_one(
    export, proxy, replicas, has_proxy
):
    found = export(proxy, ports=["8080:80"], healthcheck={"test": "true"}, scale=replicas)
    assert strategy_of(found)["type"] == ("RollingUpdate" if has_proxy else "Recreate")
    assert bool(drain_in(pod_of(found)["containers"][0])) == has_proxy


def test_parallelism_gives_way_to_verify(export, warnings):
    batches = {"replicas": 3, "update_config": {"parallelism": 1}}
    assert strategy_of(export(deploy=batches))["rollingUpdate"]["maxSurge"] == 1
    assert strategy_of(export(deploy=batches, others=SMOKE))["rollingUpdate"]["maxSurge"] == "100%"
    assert ["`parallelism` is ignored" in it for it in warnings] == [True]


@pytest.mark.parametrize(
    ("keys", "limit", "grace"),
    [
        ({}, 3600, 10),
        ({"proxy": {"drain": "90s"}, "stop_grace_period": "1m"}, 90, 60),
        ({"proxy": {"drain": "1s"}}, 5, 10),
        ({"volumes": ["data:/data"]}, 10, 10),
    ],
)
def test_a_pod_has_time_to_drain_and_then_to_stop(export, keys, limit, grace):
    pod = pod_of(export(**keys))
    [container] = pod["containers"]
    assert drain_in(container) == Drain(("/bin/sh",), limit, grace)
    assert pod["terminationGracePeriodSeconds"] == limit + grace
    # A pod that fails its probe is restarted without the long wait.
    assert container["livenessProbe"]["terminationGracePeriodSeconds"] == 5 + grace


def test_pre_stop_runs_after_the_drain_as_arguments_and_not_as_script(export):
    command = ["say", "'; exit", "$HOME"]
    written = [{"command": command}]
    hook = pod_of(export(pre_stop=written))["containers"][0]["lifecycle"]["preStop"]
    assert hook["exec"]["command"][-3:] == command
    assert "say" not in hook["exec"]["command"][2]


def test_no_drain_needs_no_shell_and_init_false_keeps_the_program_as_process_one(export):
    [container] = pod_of(export({"drain": 0}))["containers"]
    assert container["lifecycle"] == {"preStop": {"sleep": {"seconds": 5}}}
    assert pod_of(export())["shareProcessNamespace"] is True
    assert "shareProcessNamespace" not in pod_of(export(init=False))


def test_domains_and_settings_for_other_services_replace_no_pod(export):
    target = {"drain_image": "busybox:musl", "cluster_issuer": "acme"}
    assert pod_of(export(DOMAIN)) == pod_of(export())
    [plain], [other] = (of_kind(export(None, target=it), "Deployment") for it in ({}, target))
    assert plain == other


@pytest.mark.parametrize(
    ("keys", "protocols"),
    [
        ({"proxy": None, "ours": {"ready": {"http": {"port": 81}}}}, [None, None]),
        ({}, [None, None]),
        ({"ours": {"ready": {"http": {"port": 81}}}}, [None, "http"]),
        ({"healthcheck": {"test": "curl http://localhost:81/up"}}, [None, "http"]),
        ({"proxy": DOMAIN | {"port": 81}}, [None, "http"]),
        ({"proxy": {"protocol": "h2"}}, ["kubernetes.io/h2c"] * 2),
    ],
)
def test_a_port_says_what_it_speaks(export, keys, protocols):
    ports = of_kind(export(expose=["80", "81"], **keys), "Service")[0]["spec"]["ports"]
    assert [it.get("appProtocol") for it in ports] == protocols


def test_each_domain_gets_an_ingress_with_the_targets_settings(export):
    target = {"cluster_issuer": "acme", "ingress_class": "nginx"}
    target["ingress_annotations"] = {f"{NGINX}/proxy-body-size": "8m"}
    domains = ["a-b.example.com", "a.b.example.com"]
    found = export({"domains": domains, "protocol": "h2"}, target=target)

    first, second = of_kind(found, "Ingress")
    [tls], [rule] = first["spec"]["tls"], first["spec"]["rules"]
    assert (tls["hosts"], rule["host"]) == (domains[:1], domains[0])
    assert tls["secretName"] != second["spec"]["tls"][0]["secretName"]
    assert first["spec"]["ingressClassName"] == "nginx"
    wanted = {ISSUER: "acme", f"{NGINX}/proxy-body-size": "8m", f"{NGINX}/backend-protocol": "GRPC"}
    assert first["metadata"]["annotations"].items() >= wanted.items()
    backend = rule["http"]["paths"][0]["backend"]["service"]
    [service] = [it for it in found if it["metadata"]["name"] == backend["name"]]
    assert [it["port"] for it in service["spec"]["ports"]] == [backend["port"]["number"]] == [80]


def test_two_services_cannot_share_a_domain(export):
    other = {"image": "web:1", "expose": ["80"], "x-readyup": {"proxy": DOMAIN}}
    with pytest.raises(ConfigError, match=r"shop\.example\.com"):
        export(DOMAIN, others={"web": other})


@pytest.mark.parametrize(
    ("path", "ingress_class", "is_taken"),
    [
        ("/", None, True),
        ("/", "public", True),
        ("/", "internal", False),
        ("/.well-known/acme-challenge/token", None, False),
    ],
)
def test_a_domain_is_taken_by_its_root_in_the_same_class(export, path, ingress_class, is_taken):
    wanted = of_kind(export(DOMAIN, target={"ingress_class": "public"}), "Ingress")
    rules = [{"host": "shop.example.com", "http": {"paths": [{"path": path}]}}]
    spec = {"rules": rules, "ingressClassName": ingress_class}
    other = {"metadata": {"name": "theirs", "namespace": "blog"}, "spec": spec}
    if is_taken:
        with pytest.raises(ConfigError, match="used by the Ingress theirs in the namespace blog"):
            refuse_taken_domains(wanted, [other])
    else:
        refuse_taken_domains(wanted, [other])


@pytest.mark.parametrize(
    ("pods", "serving"),
    [
        ("good new", "good"),
        ("killed good new", "good"),
        ("killed good:unready new", "killed"),
        ("good:unready new", None),
        ("good:terminating new", None),
        ("new", None),
    ],
)
def test_clients_stay_on_the_last_good_pods_while_one_is_ready(pods, serving):
    def pod(age, word):
        template, _, state = word.partition(":")
        made = Pod(Replica(word, word, "api", 1), template, created_at=age)
        return replace(made, ready=state != "unready", terminating=state == "terminating")

    assert serving_template(map(pod, range(9), pods.split()), "new", "good") == serving


def test_a_jobs_own_extra_hosts_beat_the_previews(export):
    smoke = SMOKE["smoke"] | {"extra_hosts": ["mock=10.0.0.9"]}
    [job] = of_kind(export(others={"smoke": smoke}), "Job")

    aliased = with_previews(job, "prod", {"10.96.0.5": ["api", "mock"]})

    assert aliased["spec"]["template"]["spec"]["hostAliases"] == [
        {"ip": "10.0.0.9", "hostnames": ["mock"]},
        {
            "ip": "10.96.0.5",
            "hostnames": ["api", "api.prod", "api.prod.svc", "api.prod.svc.cluster.local"],
        },
    ]
