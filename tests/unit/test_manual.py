"""Tests that the links in the docs work, and that the docs and the CLI have the same flags."""

import re

import pytest
import typer.main

from readyup.cli.commands import app
from support.standins import ROOT

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/**/README.md")]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def flags_by_command(name, command):
    inner = getattr(command, "commands", {})
    if not inner:
        yield name, {flag for it in command.params for flag in it.opts if flag.startswith("-")}
    for word, it in inner.items():
        yield from flags_by_command(f"{name} {word}".strip(), it)


@pytest.fixture(scope="module")
def flags():
    return dict(flags_by_command("", typer.main.get_command(app)))


def test_every_link_points_to_an_existing_file_and_heading():
    links = [(p, it) for p in PAGES for it in re.findall(r"\]\((?!http)([^)]+)\)", p.read_text())]
    broken = []
    for page, link in links:
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{page.name}: {link}")

    assert links
    assert broken == []


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()

    pages = [it.relative_to(ROOT) for it in ROOT.glob("docs/**/*.md")]

    assert [it for it in pages if f"({it}" not in readme] == []


def test_every_flag_that_is_shown_exists(flags):
    text = "".join(path.read_text() for path in [*PAGES, *ROOT.glob("examples/*/*.yml")])
    shown = re.findall(rf"\breadyup ({'|'.join(flags)}) ([^`|#\n]*)", text)
    unknown = [
        f"{command} {flag}"
        for command, rest in shown
        for flag in re.findall(r"(?<!\S)--?[a-z][a-z-]*", f" {rest}".partition(" -- ")[0])
        if flag not in flags[command] | {"--help"}
    ]

    assert shown
    assert unknown == []


@pytest.mark.parametrize("page", ["CONTRIBUTING.md", "docs/architecture.md"])
def test_the_source_files_that_the_guides_name_exist(page):
    named = set(re.findall(r"`([\w/]+(?:/|\.py|\.lua))`", (ROOT / page).read_text()))
    folders = ["", "supervisor", "tests", "tests/support", "cli", "library", "providers"]
    folders += ["providers/docker", "supervisor/failures", "supervisor/failures/rules"]

    assert len(named) > 20
    assert [it for it in named if not any((ROOT / f / it).exists() for f in folders)] == []
