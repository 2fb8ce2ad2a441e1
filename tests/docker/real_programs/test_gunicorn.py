"""Tests of gunicorn, whose master listens on its port even if no worker can load the app."""

import pytest

from support import NEVER

BROKEN_IMPORT = "import no_such_module"
CAUSE = "No module named 'no_such_module'"


@pytest.fixture
def site(checkout):
    return checkout("gunicorn")


def test_deploy_update_broken_update_and_rollback(project, site):
    site.release(1)
    project.deploy()
    assert site.get() == 1

    site.release(2)
    project.deploy()
    assert site.get() == 2

    site.release(3, BROKEN_IMPORT)
    failed = project.deploy("--timeout", NEVER, code=1)
    assert CAUSE in failed.critical
    assert CAUSE in "\n".join(*failed.quotes.values())
    assert site.get() == 2

    project.run("rollback")
    assert site.get() == 1


def test_a_broken_import_under_restart_always_does_not_wait_for_the_timeout(project, site):
    site.release(1, BROKEN_IMPORT)

    failure = project.deploy_failure("--timeout", NEVER)

    assert failure["service"] == "web"
    assert CAUSE in failure["cause"]
