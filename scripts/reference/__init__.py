"""Generates the parts of the reference that the code already describes.

A page asks for a section by its name, and the text between the two comments is replaced:

    <!-- generated: command deploy -->
    <!-- /generated -->

Each module's `sections()` returns its sections by name. Every section must be on some page.
"""

import json
import re
from pathlib import Path

from readyup.supervisor.compose import settings_schema

from . import commands, compose_keys, errors, python_api, settings

ROOT = Path(__file__).resolve().parents[2]
_SECTION = re.compile(r"<!-- generated: ([^\n]+?) -->\n(.*?)<!-- /generated -->", re.S)


class MarkerError(Exception):
    """The pages do not ask for exactly the sections that exist."""


def stale_files(docs: Path = ROOT / "docs") -> dict[Path, str]:
    """Return the files that are out of date, each with the text that it should have."""
    modules = commands, compose_keys, errors, python_api, settings
    sections = {name: text for module in modules for name, text in module.sections().items()}
    pages = {path: path.read_text(encoding="utf-8") for path in sorted(docs.rglob("*.md"))}
    _check_markers(pages, set(sections))

    def fill(match: re.Match[str]) -> str:
        return f"<!-- generated: {match[1]} -->\n{sections[match[1]]}\n<!-- /generated -->"

    wanted = {path: _SECTION.sub(fill, text) for path, text in pages.items()}
    wanted[docs / "x-readyup.schema.json"] = json.dumps(settings_schema(), indent=2) + "\n"
    return {path: text for path, text in wanted.items() if path.read_text(encoding="utf-8") != text}


def _check_markers(pages: dict[Path, str], names: set[str]) -> None:
    unused = set(names)
    for path, text in pages.items():
        asked = [name for name, _ in _SECTION.findall(text)]
        # Otherwise the hand-written text up to the next section's end would be overwritten.
        if len(asked) != text.count("<!-- generated:"):
            raise MarkerError(f"{path.name} has a section with no <!-- /generated --> after it.")
        if unknown := set(asked) - names:
            raise MarkerError(f"{path.name} asks for {min(unknown)!r}, which is not generated.")
        unused -= set(asked)
    if unused:
        raise MarkerError(
            f"No page has the section {min(unused)!r}. Add these lines to one:\n"
            f"<!-- generated: {min(unused)} -->\n<!-- /generated -->"
        )
