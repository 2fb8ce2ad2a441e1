"""Tests of `domains` on a real API server. The test cluster has no ingress controller."""

import base64
import subprocess
from contextlib import closing

import pytest

from readyup.providers.kubernetes.rbac import INGRESS_RULE, RULES
from support import wait_for
from support.cluster import Namespace
from support.cluster.simulated import crashed, running


@pytest.fixture
def node(site):
    def status_for(pod):
        return (crashed if "broken" in pod["metadata"]["labels"] else running)(pod)

    return site.namespace.simulate(status_for)


def web(site, *domains, labels=None, **proxy):
    proxy |= {"domains": [f"{it}.{site.name}.test" for it in domains]} if domains else {}
    return site.service(expose=["80"], healthcheck={"test": "true"}, proxy=proxy, labels=labels)


def routes(site):
    """Return the service that each domain leads to, by the domain's first label."""
    found = {}
    for [rule] in (it["spec"]["rules"] for it in site.objects("ingresses")):
        backend = rule["http"]["paths"][0]["backend"]["service"]["name"]
        selector = site.api.get(f"services/{backend}")["spec"]["selector"]
        found[rule["host"].partition(".")[0]] = selector["readyup.service"]
    return found


def new_certificate(site):
    options = "req -x509 -days 1 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=test"
    names = f"subjectAltName=DNS:a.{site.name}.test"
    files = ["-addext", names, "-keyout", "site.key", "-out", "site.crt"]
    subprocess.run(["openssl", *options.split(), *files], cwd=site.dir, check=True, timeout=60)
    return (site.dir / "site.crt").read_bytes()


def served_certificate(site):
    [ingress] = site.objects("ingresses")
    secret = site.api.get(f"secrets/{ingress['spec']['tls'][0]['secretName']}")
    assert secret["type"] == "kubernetes.io/tls"
    return base64.b64decode(secret["data"]["tls.crt"])


def test_ingresses_follow_the_revision_and_a_failed_deploy_leaves_them_alone(site, node):
    site.target |= {"cluster_issuer": "test", "ingress_class": "nginx"}
    site.compose(api=web(site, "a", "b"))
    site.deploy()
    before = site.objects("ingresses")

    site.compose(api=web(site, "c"), new=web(site, "a", labels={"broken": "yes"}))
    site.deploy(code=1)
    assert (site.objects("ingresses"), routes(site)) == (before, {"a": "api", "b": "api"})

    pods = site.pods("api")
    site.target["cluster_issuer"] = "other"
    site.compose(api=web(site, "c"), new=web(site, "a"))
    site.deploy()
    assert (routes(site), site.pods("api")) == ({"a": "new", "c": "api"}, pods)
    annotations = [it["metadata"]["annotations"] for it in site.objects("ingresses")]
    assert {it["cert-manager.io/cluster-issuer"] for it in annotations} == {"other"}
    assert site.run("plan", "--json").json()["changes"] == []

    site.down()
    site.assert_nothing_left()


@pytest.mark.long
def test_an_ingress_that_the_cluster_refuses_is_undone_with_those_before_it(site, node):
    site.compose(api=web(site, "a"))
    site.deploy()
    quota = {"hard": {"count/ingresses.networking.k8s.io": "2"}}
    site.api.create("resourcequotas", "few", spec=quota)
    wait_for(lambda: site.api.get("resourcequotas/few")["status"].get("used"))

    site.compose(api=web(site), new=web(site, "a", "b", "c"))
    assert "exceeded quota" in site.deploy(code=1).critical
    assert routes(site) == {"a": "api"}


def test_a_certificate_is_exported_as_a_tls_secret_that_cert_manager_leaves_alone(
    site, node, openssl
):
    certificate = new_certificate(site)
    site.target["cluster_issuer"] = "test"
    site.compose(api=web(site, "a", certificate="site.crt", key="site.key"))

    printed = site.run("config", "--manifests", "--show-secrets").stdout
    site.namespace.kubectl("create", "-f", "-", input=printed)

    assert served_certificate(site) == certificate
    assert "cert-manager" not in printed
    assert "tls.key: '***'" in site.run("config", "--manifests").stdout


@pytest.mark.long
def test_a_new_certificate_replaces_no_pod_and_a_rollback_keeps_it(site, node, openssl):
    first = new_certificate(site)
    site.compose(api=web(site, "a", certificate="site.crt", key="site.key"))
    site.deploy("-f", site.dir / "compose.yaml", cwd=site.dir.parent)
    assert served_certificate(site) == first

    pods, second = site.pods(), new_certificate(site)
    [change] = site.run("plan", "--json").json()["changes"]
    assert change["action"] == "update"
    site.deploy()
    site.run("rollback")
    assert (served_certificate(site), site.pods()) == (second, pods)
    site.down()
    site.assert_nothing_left()


def test_a_domain_of_another_project_is_refused_as_far_as_the_role_can_see(site):
    def hold(api):
        backend = {"service": {"name": "web", "port": {"number": 80}}}
        paths = [{"path": "/", "pathType": "Prefix", "backend": backend}]
        spec = {"rules": [{"host": f"a.{site.name}.test", "http": {"paths": paths}}]}
        labels = {"labels": {"readyup.project": "blog"}}
        api.create("ingresses", site.name, metadata=labels, spec=spec)

    site.compose(api=web(site, "a"))
    site.namespace.grant_whole_cluster()
    with closing(Namespace(site.namespace.cluster)) as elsewhere:
        hold(elsewhere.api)
        assert "used by the project blog" in site.deploy(code=2).stderr

    site.namespace.restrict(RULES)
    hold(site.api)
    assert f"in the namespace {site.namespace.name}" in site.deploy(code=2).stderr
    assert site.everything() == set()


@pytest.mark.long
def test_only_a_project_with_domains_needs_rights_to_ingresses(site, node):
    site.namespace.restrict([rule for rule in RULES if rule is not INGRESS_RULE])
    site.compose(api=web(site))
    site.run("doctor")
    site.deploy()

    site.compose(api=web(site, "a"))
    assert "delete ingresses" in site.run("doctor", code=1).stdout
    assert 'cannot get resource "ingresses"' in site.deploy(code=3).stderr
    site.down()
