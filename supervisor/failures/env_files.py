"""Lists the names, and never the values, of the variables in a project's env files."""

from __future__ import annotations

import os
import re
from itertools import islice

from readyup.supervisor.util.log import ignoring

_ENV_FILE = re.compile(r"\.env(?:\.[\w.-]+)?|[\w.-]+\.env")
_EXAMPLE = re.compile(r"example|sample|template|dist|bak")
_ASSIGNMENT = re.compile(r"""^[ \t]*(?:export +)?(\w{1,80}) ?[=:] ?(?!["']{0,2}\s*$)""", re.M)
_MAX_ENTRIES = 2000
_MAX_FILES = 12
_MAX_CHARACTERS = 256 * 1024


def variables_in_env_files(folder: str) -> dict[str, set[str]]:
    """Return, by file name, the variables that have a value in the env files of the folder."""
    names: list[str] = []
    with ignoring(OSError), os.scandir(folder) as entries:
        names = [it.name for it in islice(entries, _MAX_ENTRIES) if it.is_file()]
    wanted = [it for it in sorted(names) if _ENV_FILE.fullmatch(it) and not _EXAMPLE.search(it)]
    found = {}
    for name in wanted[:_MAX_FILES]:
        path = os.path.join(folder, name)
        with ignoring(OSError), open(path, encoding="utf-8-sig", errors="replace") as file:
            found[name] = set(_ASSIGNMENT.findall(file.read(_MAX_CHARACTERS)))
    return found
