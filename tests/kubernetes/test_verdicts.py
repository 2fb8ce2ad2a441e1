"""Tests that a failing first deploy on Kubernetes ends at once, names the cause and cleans up."""

import pytest

from support import NEVER, wait_for
from support.cluster.simulated import crashed, running

TCP = {"ready": {"tcp": 80}, "timeout": NEVER}


def test_running_out_of_memory_names_the_limit(site):
    site.compose(hog=site.agent("print=eating", "eat=200", mem_limit="48m", **TCP))

    failure = site.deploy_failure()

    assert (failure["reason"], failure["exit_code"], failure["log"]) == ("oom", 137, ["eating"])
    assert "limit of 48 MiB" in failure["cause"]


@pytest.mark.parametrize(
    ("keys", "cause", "hint"),
    [
        ({"image": "nobody/nothing:1"}, "nobody/nothing:1", "pull_secrets"),
        ({"entrypoint": ["nonesuch"]}, "the command nonesuch does not exist", "Install nonesuch"),
    ],
    ids=["image", "command"],
)
def test_a_missing_image_or_command_fails_the_deploy_at_once(site, keys, cause, hint):
    site.compose(api=site.service(**TCP, **keys))

    failure = site.deploy_failure()

    assert failure["reason"] == "launch"
    assert cause in failure["cause"]
    assert hint in failure["hint"]


def test_an_agent_that_reports_a_failure_is_quoted_with_its_api_key_masked(site):
    key = "sk-0123456789abcdef"
    steps = f"print=using {key}", "kit", "fail=no model"
    site.compose(agent=site.agent(*steps, ready="status", environment={"API_KEY": key}))

    deploy = site.deploy("--json", "--keep-failed", code=1)

    assert (deploy.failure["reason"], deploy.failure["cause"]) == ("reported", "no model")
    assert deploy.failure["log"][0] == "using ***"
    assert key not in deploy.output + str(site.objects("pods") + site.objects("deployments"))
    assert "is kept" in site.status(code=1)["notes"][0]


def test_the_dependents_of_a_failed_job_are_not_created(site):
    after = {"migrate": {"condition": "service_completed_successfully"}}
    site.compose(
        migrate=site.shell("echo no such table; exit 3", start_retries=0),
        api=site.agent("tcp=80", depends_on=after, **TCP),
    )

    failure = site.deploy_failure()

    assert (failure["service"], failure["exit_code"]) == ("migrate", 3)
    assert failure["log"] == ["no such table"]
    applied = {call.resource for call in site.namespace.calls() if call.verb == "patch"}
    assert "jobs" in applied
    assert "deployments" not in applied


def test_a_timeout_explains_why_the_probe_failed(site):
    site.compose(
        shy=site.agent("http=127.0.0.1:8000", ready={"http": {"port": 8000}}),
        sick=site.agent("http=8000", ready={"http": {"port": 8000, "path": "/503"}}),
    )

    verdict = site.deploy("--json", "--timeout", "10s", code=1).verdict

    causes = {it["service"]: it["cause"] for it in verdict["failures"]}
    assert {it["reason"] for it in verdict["failures"]} == {"timeout"}
    assert "it listens on 127.0.0.1:8000, which is unreachable from outside" in causes["shy"]
    assert "GET /503 on port 8000 answered 503" in causes["sick"]


def test_a_health_check_that_calls_a_missing_program_fails_the_deploy_at_once(site):
    check = {"test": ["CMD-SHELL", "curl -f localhost"]}
    site.compose(api=site.agent(healthcheck=check, timeout=NEVER))

    assert "calls curl, which is not in the image" in site.deploy_failure()["cause"]


def test_a_pod_with_no_node_is_explained_and_waited_for(site):
    node, pool = site.namespace.simulate(), {"example.com/pool": "gpu"}
    site.target["node_selector"] = pool
    site.compose(api=site.service(**TCP))

    failure = site.deploy_failure("--timeout", "2s")
    assert failure["reason"] == "timeout"
    assert "it cannot be scheduled: 0/" in failure["cause"]

    deploy = site.start("deploy")
    deploy.wait_for_line(
        "Waiting up to 1h for .* to be scheduled: .* didn't match Pod's node affinity/selector"
    )
    site.namespace.cluster.api.patch(f"nodes/{node.name}", metadata={"labels": pool})
    deploy.wait().expect(0)


def test_a_dropped_watch_resumes_and_misses_no_failure(site):
    node = site.namespace.simulate(lambda pod: None)
    site.compose(api=site.service(**TCP))
    deploy = site.start("deploy", "--json")
    deploy.wait_for_event("replica", state="starting")

    def watches():
        return [it for it in site.namespace.calls() if it[:2] == ("watch", "pods")]

    before = len(watches())
    site.namespace.proxy.drop_connections()
    wait_for(lambda: len(watches()) > before)

    with site.namespace.proxy.refusing_connections():
        # By the time that it can be seen again, it has crashed, been restarted and become ready.
        [pod] = site.objects("pods")
        ended = crashed(pod, "KeyError: 'MODEL'\n")
        node.report(pod, ended)
        node.report(pod, running(pod) | {"restartCount": 1, "lastState": ended["state"]})

    failure = deploy.wait().expect(1).failure
    assert (failure["reason"], failure["cause"]) == ("exited", "KeyError: 'MODEL'")
    site.assert_nothing_left()


def test_requests_grow_with_services_and_not_with_replicas(site):
    def requests(replicas, code):
        site.compose(api=site.service(replicas=replicas, ready={"http": 80}))
        before = len(site.namespace.calls())
        site.deploy(code=code)
        site.status(code)
        site.down()
        # A Lease is renewed and a watch begun again as time passes.
        calls = site.namespace.calls()[before:]
        return sum(it.resource != "leases" and it.verb != "watch" for it in calls)

    node = site.namespace.simulate()
    few = requests(1, 0)
    assert requests(40, 0) <= few + 2
    node.status_for = crashed
    # That includes two requests for each of the ten logs that are kept, and saving them.
    assert requests(40, 1) <= few + 65
