"""Extracts the source of a released version from this repository's history."""

import io
import subprocess
import tarfile

from support.standins import ROOT

RELEASED = "36916b2"
_FOLDERS = {"library": "readyup", "agent": "readyup_agent"}
_FOLDERS |= {name: f"readyup/{name}" for name in ("supervisor", "providers", "cli")}


def unpack(commit, folder):
    """Extract the commit in its installed layout. Put `folder` on PYTHONPATH to run it."""
    for source, target in _FOLDERS.items():
        archive = subprocess.check_output(["git", "-C", ROOT, "archive", f"{commit}:{source}"])
        with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
            tar.extractall(folder / target, **_filter())
    # The installed `readyup` script calls this name, and early releases have only `main`.
    with open(folder / "readyup/cli/__init__.py", "a") as entry:
        entry.write('\nglobals().setdefault("run_program", main)\n')
    return folder


def variables(folder, commit=RELEASED):
    """Extract the commit, and return the variables that make a process use it."""
    # Without bytecode, every command would compile the source again.
    return {"PYTHONPATH": str(unpack(commit, folder)), "PYTHONDONTWRITEBYTECODE": ""}


def is_in_history(commit):
    command = ["git", "-C", ROOT, "cat-file", "-e", f"{commit}^{{commit}}"]
    return subprocess.run(command, capture_output=True).returncode == 0


def _filter():
    return {"filter": "data"} if hasattr(tarfile, "data_filter") else {}
