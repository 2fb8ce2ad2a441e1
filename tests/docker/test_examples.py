"""Builds each example from its own Dockerfile, and runs the test that it comes with."""

import shutil
import sys

import pytest
import yaml

from support import isolated
from support.examples import build_base_image
from support.standins import ROOT


@pytest.mark.parametrize(
    "example", [pytest.param("langgraph-agent", marks=pytest.mark.long), "mcp-server"]
)
def test_an_example_passes_its_own_test(project, python_image, sdks, example):
    shutil.copytree(ROOT / "examples" / example, project.dir, dirs_exist_ok=True)
    [service] = yaml.safe_load((project.dir / "compose.yaml").read_text())["services"]
    build = {"args": {"PYTHON_IMAGE": build_base_image(project, python_image, sdks)}}
    override = {"services": {service: {"build": build, "volumes": [f"{sdks}:/sdks:ro"]}}}
    project.write("compose.override.yaml", yaml.safe_dump(override))

    try:
        result = project.spawn(sys.executable, "-m", "pytest", env={"no_proxy": "*"}).wait(200)
        assert "1 passed" in result.expect(0).stdout
        assert isolated.leftovers(project) == []
    finally:
        isolated.clean_up(project)
