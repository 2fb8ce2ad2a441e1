"""Tests the docs' links and Compose files, and that the docs and the CLI have the same flags."""

import re

import pytest
import typer.main

from readyup.cli.commands import app
from readyup.supervisor.compose import read_project
from support import manual
from support.standins import ROOT

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/**/README.md")]
GUIDES = sorted(ROOT.glob("docs/guides/*.md"))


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
    folders += ["providers/docker", "supervisor/planner"]
    folders += ["supervisor/failures", "supervisor/failures/rules"]

    assert len(named) > 20
    assert [it for it in named if not any((ROOT / f / it).exists() for f in folders)] == []


def compose_files(page):
    """Yield each state of the Compose files that a page shows or edits."""
    files = {}
    # A guide may go on from the tutorial's files.
    for name in ("tutorial.md", page):
        for step in manual.steps(manual.page(name)):
            if not isinstance(step, manual.Command):
                step.apply(files)
                if name == page and step.name.endswith(".yaml"):
                    yield {name: text for name, text in files.items() if name.endswith(".yaml")}


@pytest.mark.parametrize("page", ["tutorial.md", *(f"guides/{it.name}" for it in GUIDES)])
def test_the_compose_files_that_a_page_shows_are_read_with_no_warning(page, tmp_path):
    for files in compose_files(page):
        for name, text in files.items():
            (tmp_path / name).write_text(text)

        assert read_project(list(files), environ={}, cwd=tmp_path).warnings == ()


def test_a_whole_compose_file_in_a_guide_is_named_so_that_it_is_read():
    shown = [body for it in GUIDES for _, body in manual.blocks(it.read_text())]
    whole = [it for it in shown if re.search(r"^services:", it, re.M)]

    assert len(whole) >= 5
    assert [it for it in whole if not it.startswith("# compose.")] == []


@pytest.mark.parametrize(
    ("shown", "printed", "matches"),
    [
        ("shop-api-1-3f9a ready after 0.1s", "shop-api-1-77c0  ready after 1m 2s", True),
        ("shop-api-1-3f9a ready after 0.1s", "shop-api-2-3f9a ready after 0.1s", False),
        ("Hello: 148 answers", "Hello: 0 answers", False),
        ("Failed requests: 0", "Failed requests: 01", False),
        ("… failed: code 1", "12:00 api failed: code 1", True),
        ("… failed: code 1", "12:00 api failed: code 137", False),
    ],
)
def test_output_may_differ_from_a_page_only_in_what_varies(shown, printed, matches):
    assert manual.Command("", [shown]).missing_from(printed) == ([] if matches else [shown])
