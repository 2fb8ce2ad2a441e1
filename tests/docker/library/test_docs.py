"""Runs the examples in the docs, with the stand-in image in place of the one that they name."""

import re
import sys

import pytest

from support import isolated
from support.standins import PYTHON_IMAGE, ROOT


def code_blocks(page, language):
    text = (ROOT / "docs/reference" / page).read_text().replace("python:3.13-alpine", PYTHON_IMAGE)
    return re.findall(rf"^```{language}\n(.*?)^```$", text, re.M | re.S)


@pytest.fixture
def project(project):
    project.write("compose.yaml", *code_blocks("python.md", "yaml"))
    project.env["no_proxy"] = "*"
    return project


def test_the_examples_of_the_api_run(project, script):
    examples = code_blocks("python.md", "python")
    assert len(examples) >= 6
    driver = """
        import runpy, sys
        for path in sys.argv[1:]:
            runpy.run_path(path)
    """
    paths = [project.write(f"example{number}.py", it) for number, it in enumerate(examples)]

    result = script(driver, *paths, env={"PYTHONWARNINGS": "error"}).wait(250).expect(0)

    assert result.stderr == ""
    assert isolated.leftovers(project) in ([], [project.name]), (
        "a deploy in place keeps its reports"
    )


def test_the_examples_for_pytest_pass(project, compose_binary):
    project.write("pytest.ini", *code_blocks("testing.md", "ini"))
    for number, example in enumerate(code_blocks("testing.md", "python")):
        project.write(f"test_{number}.py", example)
    conftest = f"""
        import pytest
        @pytest.fixture(scope="session")
        def docker_compose_command(): return {compose_binary!r}
        @pytest.fixture(scope="session")
        def docker_compose_project_name(): return {project.name!r}
    """
    project.write("conftest.py", conftest)

    assert "4 passed" in project.spawn(sys.executable, "-m", "pytest").wait().expect(0).stdout
    assert isolated.leftovers(project) == []
