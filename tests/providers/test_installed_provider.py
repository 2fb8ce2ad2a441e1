"""Tests that another package can add a provider through an entry point."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from readyup import ConfigError
from readyup.supervisor.compose import read_mapping
from support.versions import broken, server, versions

TARGET = "--target", "lab"
WITH_CREDENTIALS = """
from pydantic import BaseModel, SecretStr
from readyup.supervisor.backend.plugins import Provider

class Login(BaseModel):
    token: SecretStr

class Settings(BaseModel):
    logins: list[Login]

def open_backend(target):
    token = target.settings["logins"][0]["token"]
    raise OSError(f"{token} is {token[::-1]}")

PROVIDER = Provider(Settings, open_backend)
"""


@pytest.fixture
def install_odd(tmp_path, monkeypatch):
    """Installs source code as the provider `odd`, and returns its folder."""

    def install(source):
        (tmp_path / "broken_provider.py").write_text(source)
        (info := tmp_path / "broken-1.0.dist-info").mkdir()
        (info / "METADATA").write_text("Name: broken\nVersion: 1.0\n")
        entry_points = "[readyup.providers]\nodd = broken_provider:PROVIDER\n"
        (info / "entry_points.txt").write_text(entry_points)
        monkeypatch.syspath_prepend(tmp_path)
        return tmp_path

    yield install
    sys.modules.pop("broken_provider", None)


def test_an_installed_provider_deploys_undoes_and_takes_down(simulated_project, tmp_path):
    project = simulated_project
    source = shutil.copytree(Path(__file__).with_name("example_provider"), tmp_path / "source")
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--target", tmp_path / "site"]
    subprocess.run([*install, source], check=True, timeout=200)
    keys = {"engine": project.env["DOCKER_HOST"], "ledgers": str(tmp_path / "ledgers")}
    # Only the provider knows where the engine is.
    project.env["DOCKER_HOST"] = f"unix://{tmp_path}/none"

    def write(api, **more):
        target = {"provider": "simulated", **keys, **more}
        project.compose({"x-readyup": {"targets": {"lab": target}}}, api=api)

    write(server(project, 1))
    assert "'simulated' is not a provider" in project.deploy(*TARGET, code=2).stderr
    project.env["PYTHONPATH"] = str(tmp_path / "site")
    write(server(project, 1), ledger="typo")
    assert (
        "lab.ledger: unknown key; did you mean 'ledgers'?" in project.deploy(*TARGET, code=2).stderr
    )

    write(server(project, 1))
    project.deploy(*TARGET)
    assert (tmp_path / "ledgers" / project.name / "ledger.json").exists()
    write(broken(project, 2))
    assert "revision 1 is back" in project.deploy(*TARGET, code=1).stderr
    assert versions(project) == [("api", "1", "running")]
    assert project.run("status", "--json", *TARGET).json()["ready"]

    uninstalled = project.run("status", *TARGET, code=2, env={"PYTHONPATH": ""})
    assert "uses the provider simulated, which is not installed" in uninstalled.stderr
    project.down(*TARGET)
    project.assert_nothing_left()


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("import no_such_module", "cannot be loaded from broken_provider:PROVIDER: ModuleNotFound"),
        ("PROVIDER = 1", "broken_provider:PROVIDER is not a"),
    ],
)
def test_a_broken_provider_is_named_in_the_error(install_odd, source, message):
    install_odd(source)
    settings = {"targets": {"lab": {"provider": "odd"}}}

    with pytest.raises(ConfigError, match=message):
        read_mapping({"services": {"api": {"image": "x"}}, "x-readyup": settings}, name="shop")


def test_a_provider_gets_its_credentials_and_they_are_masked(install_odd, simulated_project):
    simulated_project.env["PYTHONPATH"] = str(install_odd(WITH_CREDENTIALS))
    target = {"provider": "odd", "logins": [{"token": "hunter22"}]}
    simulated_project.compose({"x-readyup": {"targets": {"lab": target}}}, api={"image": "x"})

    result = simulated_project.run("status", *TARGET, "--debug", code=3)

    assert "provider odd could not open the target lab: OSError: *** is 22retnuh" in result.stderr
    assert "hunter22" not in result.stderr + simulated_project.run("config").stdout
