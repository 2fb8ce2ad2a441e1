"""Tests of the plugins that assign tiers and that keep Docker out of the Python-only tiers."""

import re
import sys

import pytest

from support.standins import ROOT
from support.tiers import FIXTURES, TIERS

CONFTEST = """
    import pytest

    @pytest.fixture(scope="session")
    def engine(): pass
    @pytest.fixture
    def project(engine): pass
    @pytest.fixture
    def ssh_hosts(engine): pass
    @pytest.fixture
    def redis_binary(): pass
    @pytest.fixture
    def cluster(engine): pytest.skip("It needs root.")
"""


@pytest.fixture
def run(pytester, monkeypatch):
    """Runs pytest with both plugins on the given files, in this process."""
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    pytester.makeini("[pytest]\nmarkers =\n" + "".join(f"    {tier}\n" for tier in TIERS))
    pytester.makeconftest(CONFTEST)

    def run(source, *args, path="tests/test_it"):
        pytester.makepyfile(**{path: f"import pytest\n{source}"})
        plugins = ["-p", "support.tiers", "-p", "support.python_only"]
        return pytester.runpytest_inprocess(*plugins, "--assert=plain", *args)

    return run


def tiers(result):
    items = result.reprec.getcall("pytest_collection_finish").session.items
    return [" ".join({mark.name for mark in it.iter_markers()} & set(TIERS)) for it in items]


def parametrize(name, *values):
    return f"@pytest.mark.parametrize({name!r}, {list(values)})\n"


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("def test(tmp_path): pass", ["unit"]),
        ("def test(redis_binary): pass", ["programs"]),
        ("def test(project, redis_binary): pass", ["docker"]),
        ("@pytest.mark.usefixtures('ssh_hosts')\ndef test(): pass", ["ssh"]),
        ("def test(cluster, ssh_hosts): pass", ["kubernetes"]),
        ("@pytest.mark.programs\ndef test(project): pass", ["programs"]),
        (
            "pytestmark = pytest.mark.ec2\n"
            + parametrize("site", "local")
            + "def test(site): pass",
            ["ec2"],
        ),
        (
            parametrize("site", "simulated", "local", "ssh", "ec2", "kubernetes")
            + "def test(site): pass",
            ["sim", "docker", "ssh", "ec2", "kubernetes"],
        ),
        (
            parametrize("backend", "simulated", "docker") + "def test(backend): pass",
            ["sim", "docker"],
        ),
        (parametrize("site", "local") + "def test(site, ssh_hosts): pass", ["ssh"]),
        (parametrize("backend", "faiss", {}) + "def test(backend): pass", ["unit", "unit"]),
        (parametrize("word", "docker") + "def test(word): pass", ["unit"]),
    ],
)
def test_a_test_gets_the_one_tier_of_what_it_needs(run, source, expected):
    assert tiers(run(source, "--collect-only")) == expected


def test_the_simulators_folder_is_sim_unless_a_parameter_names_an_engine(run):
    source = "def test_a(): pass\n" + parametrize("backend", "docker") + "def test_b(backend): pass"

    assert tiers(run(source, "--collect-only", path="tests/sim/test_it")) == ["sim", "docker"]


def test_two_tiers_are_refused(run):
    result = run("pytestmark = pytest.mark.ssh\n@pytest.mark.unit\ndef test(): pass")

    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines(["*::test is marked with several tiers: ssh, unit"])


def test_a_derived_tier_can_be_selected(run):
    result = run("def test_a(): pass\ndef test_b(project): pass", "-m", "unit or sim")

    result.assert_outcomes(passed=1, deselected=1)


def test_skipped_tests_are_counted_by_tier_and_reason(run):
    source = parametrize("n", 1, 2) + "def test_a(cluster, n): pass\n"
    result = run(source + "def test_b(project): pytest.skip('No Docker.')")

    assert result.ret == 0
    result.stdout.fnmatch_lines(
        ["*by tier*", "docker: 1 skipped. No Docker.", "kubernetes: 2 skipped. It needs root."],
        consecutive=True,
    )


@pytest.mark.parametrize(
    ("reach", "named"),
    [
        ("docker.from_env()", "Docker's socket"),
        ("docker.DockerClient(f'unix://{tmp_path}/docker.sock')", "Docker's socket"),
        ("subprocess.run(['docker', '--version'])", "the command docker"),
        ("subprocess.run('openssl version', shell=True)", "the command openssl"),
        ("standins.set_up('no-such-script')", "scripts/no-such-script"),
        ("request.getfixturevalue('project')", "the fixture engine"),
    ],
)
def test_a_unit_test_that_needs_more_than_python_fails_even_if_it_catches_the_error(
    run, reach, named
):
    result = run(
        "import contextlib, docker, subprocess\nfrom support import standins\n"
        f"def test_a(request, tmp_path):\n    with contextlib.suppress(Exception): {reach}\n"
        "def test_b(): pass"
    )

    result.assert_outcomes(failed=1, passed=1)
    result.stdout.fnmatch_lines([f"A unit test may need only Python, and this one used {named}.*"])


def test_only_the_python_tiers_hide_docker_from_child_processes(run, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", "the user's")
    child = [sys.executable, "-Sc", "import os; print(os.environ['DOCKER_HOST'], end='')"]
    result = run(
        f"import os, subprocess\ndef host(): return subprocess.check_output({child}, text=True)\n"
        "@pytest.mark.sim\ndef test_a():\n"
        "    assert host().startswith('unix://') and not os.path.exists(host()[7:])\n"
        'def test_b(engine): assert host() == "the user\'s"'
    )

    result.assert_outcomes(passed=2)


def test_the_plugin_names_only_markers_and_fixtures_that_exist(pytestconfig):
    markers = {line.partition(":")[0] for line in pytestconfig.getini("markers")}
    files = [*ROOT.glob("tests/**/conftest.py"), *ROOT.glob("tests/support/**/*.py")]
    source = "".join(path.read_text() for path in files)

    assert set(TIERS) <= markers
    assert FIXTURES.keys() <= set(re.findall(r"^@pytest.fixture.*\ndef (\w+)", source, re.M))
