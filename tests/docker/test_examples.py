"""Builds each example from its own Dockerfile, and runs the test that it comes with."""

import importlib.util
import shutil
import sys
from pathlib import Path

import pytest
import yaml

from support import isolated
from support.standins import ROOT


def build_base_image(project, python_image, sdks):
    """Build the stand-in image with pip, which sees the SDKs as installed and needs no index.

    The image has only their metadata. Copying their code would be slow, so the test mounts it.
    """
    context = project.dir / "base"
    shutil.copytree(Path(importlib.util.find_spec("pip").origin).parent, context / "sdks/pip")
    for folder in sdks.glob("*.dist-info"):
        project.write(f"base/sdks/{folder.name}/METADATA", (folder / "METADATA").read_bytes())
    dockerfile = f"""
        FROM {python_image}
        COPY sdks /sdks
        ENV PYTHONPATH=/sdks PIP_NO_INDEX=1 PIP_BREAK_SYSTEM_PACKAGES=1
    """
    project.write("base/Dockerfile", dockerfile)
    tag = f"{project.name}-base"
    project.spawn("docker", "build", "--quiet", "--tag", tag, context).wait().expect(0)
    shutil.rmtree(context)
    return tag


@pytest.mark.parametrize("example", ["langgraph-agent", "mcp-server"])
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
