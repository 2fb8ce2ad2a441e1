"""Tests of Pod Security. Every other test on the cluster shows that readyup's own pods pass it."""

import pytest

from readyup.providers.kubernetes.export import manifests
from readyup.providers.kubernetes.rbac import RULES
from readyup.supervisor import compose
from readyup.supervisor.compose.to_spec import spec_of
from support import NEVER, released, wait_for
from support.versions import server

KEYS = {"user": "1000", "cap_drop": ["all"], "security_opt": ["no-new-privileges:true"]}
NAMED = ("`user`", "`cap_drop: [ALL]`", "`security_opt: [no-new-privileges]`", "`pod_security")
LOCKED = {
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "runAsNonRoot": True,
    "seccompProfile": {"type": "RuntimeDefault"},
}


@pytest.fixture
def pods(tmp_path):
    def build(target, **keys):
        data = {"services": {"api": {"image": "app:1", **keys}}}
        spec = spec_of(compose.read_mapping(data, name="shop", cwd=tmp_path))
        found = manifests(spec, target, None, lambda _: None, show_secrets=True)
        return [it["spec"]["template"]["spec"] for it in found if it["kind"] == "Deployment"]

    return build


def wait_until_enforced(site):
    """Wait until the API server's cache has the namespace's new standard."""
    trial = ("run", "trial", "--image=app:1", "--dry-run=server")
    wait_for(lambda: not site.namespace.kubectl(*trial, check=False), 60)


def test_the_store_is_not_root_whatever_the_target_says(pods):
    store, api = pods({}, **{"x-readyup": {"ready": "status"}})

    user = {"runAsUser": 999, "runAsGroup": 1000}
    assert store["containers"][0]["securityContext"] == LOCKED | user
    assert list(api["containers"][0]["securityContext"]) == ["seccompProfile"]


def test_the_target_leaves_the_user_to_the_image_but_not_to_the_drain_image(pods):
    target = {"pod_security": "restricted", "drain_image": "busybox:musl"}
    [api] = pods(target, expose=["80"], **{"x-readyup": {"proxy": True}})

    assert api["containers"][0]["securityContext"] == LOCKED
    assert api["initContainers"][0]["securityContext"] == LOCKED | {"runAsUser": 65532}


def test_a_refused_pod_names_the_keys_that_let_it_in_and_stops_no_old_pod(site):
    def write(version, **keys):
        order = {"update_config": {"order": "stop-first"}}
        api = server(site, version, deploy=order, timeout=NEVER, **keys)
        site.compose(api=api, worker=site.handler(**KEYS))

    del site.target["pod_security"]
    write(1, read_only=True, **KEYS)
    site.deploy()
    before = site.pods()
    write(2, cap_add=["SYS_TIME"])

    report = " ".join(site.run("doctor", code=1).stdout.split())
    failure = site.deploy("--json", code=1).failure

    for text in (report, failure["cause"] + failure["hint"]):
        assert 'violates PodSecurity "restricted' in text
        assert [it for it in (*NAMED, "`cap_add`") if it not in text] == []
    assert site.pods() == before


def test_services_with_the_same_violation_get_one_hint(site):
    del site.target["pod_security"]
    site.compose(**{name: server(site, 1, timeout=NEVER) for name in ("api", "db", "web")})

    report = " ".join(site.run("doctor", code=1).stdout.split())
    deploy, why = site.deploy(code=1).stderr, site.run("why").stdout

    assert "each of api, db and web violates PodSecurity" in report
    assert [it.count("`cap_drop: [ALL]`") for it in (report, deploy, why)] == [1, 1, 1]


def test_pods_that_cannot_be_brought_back_are_not_stopped_for_an_unknown_user(site):
    def write(**keys):
        order = {"update_config": {"order": "stop-first"}}
        site.compose(api=server(site, 1, deploy=order, timeout=NEVER, **keys))

    site.allow_root()
    write()
    site.deploy()
    before = site.pods()
    site.namespace.enforce("restricted")
    wait_until_enforced(site)
    site.target["pod_security"] = "restricted"
    write(user="")

    assert "numeric `user`" in site.deploy("--json", code=1).failure["hint"]
    assert site.pods() == before

    write()
    assert "cannot be brought back" in " ".join(site.deploy().stderr.split())


@pytest.mark.long
def test_an_undo_brings_back_a_released_store_that_is_no_longer_admitted(
    site, git_checkout, tmp_path
):
    if not released.is_in_history(released.RELEASED):
        pytest.skip(f"This clone lacks the commit {released.RELEASED}.")
    site.allow_a_release()
    site.compose(worker=site.handler(), api=server(site, 1))
    site.deploy(env=released.variables(tmp_path))
    before = site.pods()
    site.namespace.enforce("restricted")
    wait_until_enforced(site)
    site.target["pod_security"] = "restricted"
    site.compose(worker=site.handler(), api=server(site, 2, cap_add=["SYS_TIME"]))
    site.deploy(code=1)
    assert site.pods() == before

    workers = site.pods("worker")
    site.compose(worker=site.handler(user=""), api=server(site, 1))
    site.deploy(code=1)

    assert site.status()["ready"]
    assert site.pods("worker") == workers


@pytest.mark.long
def test_the_keys_are_named_under_a_role_that_cannot_create_pods(site):
    site.namespace.restrict(RULES)
    del site.target["pod_security"]
    site.compose(api=server(site, 1, timeout=NEVER))

    report = " ".join(site.run("doctor").stdout.split())
    hint = site.deploy_failure()["hint"]

    assert "api would violate PodSecurity" in report
    assert [it for it in NAMED if it not in report or it not in hint] == []


@pytest.mark.long
def test_an_image_that_runs_as_root_is_told_to_get_a_user(site):
    site.compose(api=server(site, 1, timeout=NEVER) | {"user": ""})

    failure = site.deploy_failure()

    assert "image will run as root" in failure["cause"]
    assert "numeric `user`" in failure["hint"]


@pytest.mark.long
def test_a_refused_run_fails_at_once(site):
    site.compose(api=server(site, 1))
    site.deploy()

    done = site.start("run", "--user", "0", "api", "true").wait()

    assert done.code
    assert "root as its `user`" in " ".join(done.stderr.split())
    assert site.objects("jobs") == []
