"""Tests of cluster access: RBAC, credentials, name clashes, registries and namespaces."""

import base64
import json
import re
import sys

import pytest
import yaml

from readyup.providers.kubernetes.rbac import RULES
from support.standins import PYTHON_IMAGE, ROOT
from support.versions import broken, server

PLUGIN = """
import json, os, pathlib, sys
asked, folder = json.loads(os.environ["KUBERNETES_EXEC_INFO"]), pathlib.Path(sys.argv[1])
if os.environ["PROFILE"] != "prod":
    sys.exit("The SSO session has expired")
with (folder / "runs").open("a") as runs:
    token = (folder / "token").read_text() if runs.tell() else "revoked"
    runs.write("x")
print(json.dumps({**asked, "status": {"token": token}}))
"""


def documented_rules():
    manual = (ROOT / "docs/reference/kubernetes.md").read_text()
    [role] = [it for it in re.findall("```yaml\n(.*?)```", manual, re.S) if "kind: Role" in it]
    return yaml.safe_load(role)["rules"]


def test_the_docs_give_the_role_that_doctor_checks():
    assert documented_rules() == RULES


def test_the_documented_role_is_sufficient_and_minimal(site):
    def write(api):
        job = site.shell("true", job=True, volumes=["data:/data"])
        site.compose({"volumes": {"data": {}}}, api=api, job=job)

    site.namespace.restrict(documented_rules())
    probed = {"x-readyup": {"ready": {"http": {"port": 8000, "json": {"ok": True}}}}}
    probed["x-readyup"]["proxy"] = {"domains": f"{site.name}.test"}
    write(site.agent("http=8000", expose=["8000"]) | probed)
    site.run("doctor")
    before = len(site.namespace.calls())
    site.deploy()
    site.run("exec", "api", "--", "true")
    write(broken(site, 2))
    assert "this version is broken" in site.deploy(code=1).critical
    site.down("--volumes")
    site.assert_nothing_left()

    used = {call[:2] for call in site.namespace.calls()[before:]}
    granted = {(v, it) for rule in RULES for it in rule["resources"] for v in rule["verbs"]}
    # The server also requires `create` for an apply or a WebSocket. The three permissions below are
    # used by other tests, which kill a pod and take over a dead holder's lease.
    unused = {it for it in granted - used if it[0] != "create"}
    assert unused <= {("delete", "pods"), ("update", "leases"), ("patch", "leases")}


def test_missing_permissions_are_named_before_anything_is_created(site):
    site.namespace.restrict([rule for rule in RULES if rule["resources"] != ["events"]])
    site.compose(api=server(site, 1))

    assert "you may not list and watch events" in site.run("doctor", code=1).stdout
    assert 'cannot list resource "events"' in site.deploy(code=3).stderr
    assert site.everything() == set()


def test_doctor_says_that_a_role_cannot_check_the_storage_class(site):
    def volume_findings():
        site.compose({"volumes": {"data": {}}}, db=server(site, 1, volumes=["data:/data"]))
        findings = site.run("doctor", "--json").json()["findings"]
        return [it for it in findings if it["subject"] == "volumes"]

    site.namespace.restrict(RULES)
    assert volume_findings() == []

    site.target["storage_class"] = "gp9"
    [finding] = volume_findings()

    assert finding["level"] == "warning"
    assert "could not check that the StorageClass gp9 exists" in finding["text"]


@pytest.mark.parametrize("version", ["v1beta1", "v1"])
def test_an_exec_plugin_is_asked_again_when_its_token_is_refused(site, version):
    def log_in(profile):
        config = json.loads(site.namespace.kubeconfig.read_text())
        plugin = {
            "apiVersion": f"client.authentication.k8s.io/{version}",
            "command": sys.executable,
            "args": [str(site.write("plugin.py", PLUGIN)), str(site.dir)],
            "env": [{"name": "PROFILE", "value": profile}],
        }
        config["users"][0]["user"] = {"exec": plugin}
        site.write("kubeconfig", json.dumps(config | {"current-context": "another"}))

    site.write("token", site.namespace.token)
    site.target |= {"kubeconfig": "kubeconfig", "context": "test"}
    site.compose(api=server(site, 1))

    log_in("prod")
    assert "create api" in site.run("plan").stdout
    assert (site.dir / "runs").read_text() == "xx"
    log_in("stale")
    assert "exited with code 1: The SSO session has expired" in site.deploy(code=3).stderr


def test_an_unreachable_cluster_or_an_unknown_context_is_named(site):
    site.compose(api=server(site, 1))
    with site.namespace.proxy.refusing_connections():
        assert "(context test) does not respond" in site.deploy(code=3).stderr
    site.target["context"] = "prod"
    site.compose(api=server(site, 1))
    assert "has no context 'prod'" in site.deploy(code=2).stderr


def test_an_object_of_the_same_name_that_readyup_does_not_own_is_left_alone(site):
    theirs = site.api.create("services", "api", spec={"ports": [{"port": 1}]})
    site.compose(api=server(site, 1))

    assert "The Service api in the namespace" in site.deploy(code=2).stderr
    site.down("--volumes")

    assert site.api.get("services/api") == theirs
    assert site.everything() == set()


def test_another_projects_volume_claim_with_the_same_name_is_not_mounted(site):
    request = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    theirs = {"labels": {"readyup.project": f"{site.name}-eu"}}
    site.api.create("persistentvolumeclaims", f"{site.name}-eu-data", metadata=theirs, spec=request)
    site.compose({"volumes": {"eu-data": {}}}, api=server(site, 1, volumes=["eu-data:/data"]))

    assert f"belongs to the project {site.name}-eu" in site.deploy(code=2).stderr
    assert site.everything() == set()


def use_a_certificate(site):
    """Log in as kind and minikube do. The cluster knows its node's certificate as `node1`."""
    site.namespace.cluster.require("the node's certificate")
    folder, config = site.namespace.cluster.dir, json.loads(site.namespace.kubeconfig.read_text())
    key = base64.b64encode((folder / "node.key").read_bytes()).decode()
    config["users"][0]["user"] = {"client-certificate": "node.crt", "client-key-data": key}
    site.namespace.kubeconfig.write_text(json.dumps(config))
    site.namespace.kubectl("create", "rolebinding", "it", "--clusterrole=admin", "--user=node1")


def test_a_built_image_is_pushed_and_run_by_its_digest(site):
    use_a_certificate(site)
    site.write("api/Dockerfile", f"FROM {PYTHON_IMAGE}\nENV BUILT={site.name}\n")
    site.target |= {"registry": site.namespace.cluster.registry, "publish": "NodePort"}
    site.compose(api=server(site, 1, image=None, build="api", ports=["8080:8000"]))

    site.deploy()

    [pod] = site.objects("pods")
    pushed = f"{site.namespace.cluster.registry}/{site.name}-api@sha256:"
    assert pod["spec"]["containers"][0]["image"].startswith(pushed)
    assert site.run("exec", "api", "--", "sh", "-c", "echo $BUILT").stdout == f"{site.name}\n"
    [port] = site.api.get(f"services/{site.name}-api-published")["spec"]["ports"]
    assert (port["port"], port["targetPort"], "nodePort" in port) == (8080, 8000, True)
    again = site.deploy().stderr
    assert "nothing to change" in again
    assert "pushing" not in again

    assert site.run("prune", "--json").json()["removed"] == []
    site.down()
    pruned = site.run("prune").stdout
    assert f"{site.name}-api:latest" in pruned
    assert "only the builds on this machine" in pruned


def test_the_library_isolates_in_a_namespace_of_its_own(site):
    program = """
        import json, readyup, urllib.request
        get = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
        with readyup.deploy("compose.yaml", target="cluster", isolate=True) as app:
            first = json.load(get(app.url("api")))["host"]
            app.kill("api")
            app.wait("api", readyup.Http(8000))
            second = json.load(get(app.url("api")))["host"]
            said = app.exec("api", "echo $A; exit 4", environment={"A": "b"})
            log = app.logs("api")
            print(json.dumps([app.name, first != second, said.exit_code, said.stdout, log]))
    """
    site.namespace.grant_whole_cluster()
    site.target["namespace"] = "test-{project}"
    site.compose(api=server(site, 1, "print=up", "http=8000"))
    assert "Removed nothing" in site.down().stderr
    assert site.namespace.cluster.api.get(f"namespaces/test-{site.name}") is None

    done = site.spawn(sys.executable, site.write("use.py", program)).wait().expect(0)

    name, replaced, code, output, log = done.json()
    assert (replaced, code, output) == (True, 4, "b\n")
    assert log.endswith("up\n")
    left = site.namespace.cluster.api.get(f"namespaces/test-{name}")
    assert left is None or left["status"]["phase"] == "Terminating"
