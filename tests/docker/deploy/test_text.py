"""Tests slow patterns, progress bars, and secrets that are cut or rotated, on a real engine."""

import pytest

from support import NEVER, wait_for

KEY = "QW3RT5YU7IO9PAS2DF4GH6JK8LZ"
NEW_KEY = "ZX1CV2BN3MQ4WE5RT6YU7IO8PA9"
PRINTS_SECRET = "echo has $(cat /run/secrets/pw) ready; sleep 600"


def test_a_slow_pattern_is_named_when_the_deploy_times_out(project):
    source = "import time; print('a' * 200 + '!', flush=True); time.sleep(600)"
    project.compose(api=project.python(source, ready={"log": "^(a|aa)+$$"}))

    failure = project.deploy_failure("--timeout", "6s")

    assert "is too slow" in failure["cause"]


@pytest.mark.parametrize("tty", [False, pytest.param(True, marks=pytest.mark.long)])
def test_the_last_state_of_a_progress_bar_is_quoted_at_a_timeout(project, tty):
    script = r"echo fetching; printf 'model 1%%\rmodel 3%%\r\033[K' >&2; sleep 600"
    project.compose(api=project.shell(script, ready={"tcp": 8000}, tty=tty))

    assert project.deploy_failure("--timeout", "2s")["log"] == ["fetching", "model 3%"]


def test_a_health_check_whose_output_the_engine_cuts_shows_no_part_of_a_secret(project):
    check = {"test": "printf '%4091s' x; echo $$API_KEY; exit 1", "interval": "0.2s", "retries": 1}
    project.compose(api=project.shell("sleep 600", environment={"API_KEY": KEY}, healthcheck=check))

    output = project.deploy("--json", "--timeout", NEVER, code=1).output

    assert "x***" in output
    assert KEY[:3] not in output


def test_logs_mask_the_value_of_a_secret_file_that_a_replica_still_has(project):
    service = project.shell(PRINTS_SECRET, ready={"log": "ready"}, secrets=["pw"])
    project.compose({"secrets": {"pw": {"file": "./pw"}}}, a=service, b=service)
    project.write("pw", KEY)
    project.deploy()
    following = project.start("logs", "--follow")
    wait_for(lambda: following.so_far().stdout.count("ready") == 2)

    project.write("pw", NEW_KEY)
    assert project.run("logs").stdout.count("has *** ready") == 2
    project.deploy("a")
    project.write("pw", "another value")

    assert project.run("logs").stdout.count("has *** ready") == 2
    wait_for(lambda: following.so_far().stdout.count("ready") == 3)
    assert following.so_far().stdout.count("has *** ready") == 3


def test_a_task_error_that_the_kit_cuts_shows_no_part_of_a_secret(project):
    project.compose(worker=project.handler(environment={"API_KEY": KEY}))
    project.deploy()
    # The cause is cut in the first key, and the traceback in the second.
    message = f"{'x' * 1950}{KEY} {KEY}{'x' * 7985}"

    task = project.submit("worker", fail=99, print=message)

    error = wait_for(lambda: project.run("task", "show", task, "--json").json()["error"])
    assert "x***[…]\n[…]***x" in error
