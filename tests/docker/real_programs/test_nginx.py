"""Tests of nginx, which resolves the name of its upstream once and keeps the address."""

import pytest

from support import NEVER


@pytest.fixture
def site(checkout):
    site = checkout("nginx")
    site.set(VERSION=1)
    return site


def test_deploy_update_broken_update_and_rollback_behind_it(project, site):
    project.deploy()
    assert site.get() == 1

    site.set(VERSION=2)
    updated = project.deploy("--json")
    assert site.get() == 2
    assert updated.events("note", level="warning") == []

    # The health check goes through the service's name, so an old replica could answer it.
    site.set(VERSION="three")
    failed = project.deploy("--timeout", NEVER, code=1)
    assert "invalid literal for int()" in failed.critical
    assert "invalid literal for int()" in "\n".join(*failed.quotes.values())
    assert site.get() == 2

    project.run("rollback")
    assert site.get() == 1


@pytest.mark.long
def test_deploy_update_broken_update_and_rollback_of_nginx_itself(project, site):
    settings = (project.dir / "site.conf").read_text()
    project.write("new.conf", settings.replace("80;", "80; location /new { return 200 42; }"))
    project.write("misspelt.conf", settings.replace("api:8000", "apy:8000"))

    project.deploy()
    assert site.get() == 1

    site.set(SITE="new", VERSION=2)
    project.deploy()
    assert (site.get(), site.get("/new")) == (2, 42)

    site.set(SITE="misspelt", VERSION=3)
    failed = project.deploy("--timeout", NEVER, code=1)
    assert 'host not found in upstream "apy:8000"' in failed.critical
    assert "host not found in upstream" in "\n".join(*failed.quotes.values())
    assert (site.get(), site.get("/new")) == (2, 42)

    project.run("rollback")
    assert (site.get(), site.get("/new")) == (1, 1)
