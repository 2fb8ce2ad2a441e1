"""Tests that the generated sections of the docs match the code, and the script that writes them."""

import shutil

import pytest

from support.standins import ROOT


@pytest.fixture
def reference(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    import reference

    return reference


@pytest.fixture
def docs(tmp_path):
    return shutil.copytree(ROOT / "docs", tmp_path / "docs")


def test_the_generated_sections_are_up_to_date(reference):
    assert [it.name for it in reference.stale_files()] == [], "run `make docs`"


def test_only_the_text_between_the_markers_is_replaced(reference, docs):
    page = docs / "new.md"
    page.write_text("Before\n<!-- generated: exit codes -->\nOld\n<!-- /generated -->\nAfter\n")

    text = reference.stale_files(docs)[page]

    assert text.startswith("Before\n<!-- generated: exit codes -->\n| Code |")
    assert text.endswith("|\n<!-- /generated -->\nAfter\n")
    assert "Old" not in text


@pytest.mark.parametrize(
    ("old", "new", "error"),
    [
        ("generated: command plan", "generated: command plot", "asks for 'command plot'"),
        ("generated: command plan", "generated: command ls", "No page has .*'command plan'"),
        ("<!-- /generated -->", "", "commands.md has a section with no"),
    ],
)
def test_a_wrong_marker_is_refused(reference, docs, old, new, error):
    page = docs / "reference/commands.md"
    page.write_text(page.read_text().replace(old, new, 1))

    with pytest.raises(reference.MarkerError, match=error):
        reference.stale_files(docs)
