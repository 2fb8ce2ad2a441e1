"""What the set-up scripts provide. Running them here lets a bare `pytest` work too."""

import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
TOOLS = ROOT / ".tools"
PYTHON_IMAGE = "readyup-standin/python"
REDIS_IMAGE = "readyup-standin/redis"
_CANNOT = 77


def obstacle(script, *args):
    """Run a set-up script. Return what the machine lacks for it, if anything."""
    command = [ROOT / "scripts" / script, *args]
    done = subprocess.run(command, capture_output=True, text=True, timeout=900)
    if done.returncode == _CANNOT:
        return done.stderr.splitlines()[-1]
    if done.returncode:
        pytest.fail(f"scripts/{script} failed:\n{done.stderr}", pytrace=False)
    return None


def set_up(script, *args):
    """For fixtures. Skips the test if the machine lacks something."""
    if reason := obstacle(script, *args):
        pytest.skip(reason)
