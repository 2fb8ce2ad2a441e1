"""Tests the last commit, installed with pip into a new virtualenv outside the checkout."""

import os
import subprocess
import sys
import venv

from support import isolated, wait_for
from support.standins import ROOT

PROGRAM = """
    import os, sys, readyup
    assert readyup.__file__.startswith(sys.prefix), readyup.__file__
    app = readyup.deploy(isolate=True)
    print(app.status().service("agent").replicas[0].state, flush=True)
    os._exit(0)  # The installed reaper must work too.
"""


def pip(*args):
    command = [sys.executable, "-m", "pip", "--quiet", *map(str, args)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=280)
    assert done.returncode == 0, done.stderr


def test_an_installed_copy_deploys(git_checkout, project, tmp_path):
    # These are the two steps that pip takes to install from a git URL.
    pip("wheel", "--no-deps", "--wheel-dir", tmp_path, f"git+{ROOT.as_uri()}")
    [wheel] = tmp_path.glob("readyup-*.whl")
    venv.create(tmp_path / "venv", symlinks=True)
    python = tmp_path / "venv/bin/python"
    constraints = "--constraint", ROOT / "constraints.txt"
    pip("--python", python, "install", "--no-compile", *constraints, wheel)

    for package in ("cli", "providers"):
        project.write(f"{package}/__init__.py", "raise SystemExit('the wrong package')")
    project.compose(agent=project.agent("kit", "ready", ready="status"))
    project.env.pop("PYTHONPATH", None)
    program = project.write("main.py", PROGRAM)
    assert project.spawn(python, program).wait().expect(0).stdout == "ready\n"
    project.spawn(python.with_name("readyup"), "config").wait().expect(0)
    [package] = tmp_path.glob("venv/lib/*/site-packages/readyup")
    assert "py.typed" in os.listdir(package)
    wait_for(lambda: not isolated.leftovers(project), 60)
