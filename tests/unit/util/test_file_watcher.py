"""The file watcher, and the patterns of `.dockerignore`."""

import os
import shutil

import pytest
import watchfiles

from readyup.supervisor.planner.watching.watch_rules import Rule, Rules
from readyup.supervisor.util import file_watcher
from readyup.supervisor.util.file_watcher import FileWatcher
from readyup.supervisor.util.path_patterns import PathPatterns
from support.waiting import wait_for


@pytest.mark.parametrize(
    ("patterns", "matched", "unmatched"),
    [
        (["*.log"], ["a.log", "a.log/x"], ["sub/a.log", "a.logs"]),
        (["**/*.log"], ["a.log", "sub/deep/a.log"], ["log"]),
        (["./build/", "/dist"], ["build", "build/x", "dist/y"], ["builder", "sub/build"]),
        (["a/**/z", "b/**"], ["a/z", "a/1/2/z", "b/x"], ["a/1z", "b"]),
        (["*", "!src", "src/x"], ["top", "src/x"], ["src", "src/y"]),
        (["f?[a-c][^0-9]", r"\*"], ["f1bx", "*"], ["f1dx", "f1b2", "f/bx", "x"]),
        (["[z-a]", "a[", "(x+"], ["a[", "(x+"], ["z", "xx"]),
    ],
)
def test_patterns_have_the_syntax_of_dockerignore(patterns, matched, unmatched):
    found = PathPatterns("/p", patterns)

    assert [it for it in [*matched, *unmatched] if found.matches(f"/p/{it}")] == matched


def test_a_folder_is_skipped_only_if_no_exception_can_reach_into_it():
    patterns = PathPatterns("/p", ["*", "!src/keep", "!d*/x"])

    assert [it for it in ("src", "docs", "lib") if patterns.matches_all_below(f"/p/{it}")] == [
        "lib"
    ]


@pytest.fixture
def watched(tmp_path, monkeypatch):
    """A function that makes a watcher of a/src and one.txt, and returns a check of its changes."""
    monkeypatch.setattr(file_watcher, "_SCAN_INTERVAL", 3600)
    (tmp_path / "a/src/sub").mkdir(parents=True)
    for name in ("a/src/sub/file", "one.txt"):
        (tmp_path / name).write_text("0")
    rules = Rules([Rule("api", "restart", str(tmp_path / it)) for it in ("a/src", "one.txt")])
    watchers = []

    def expect(*wanted):
        seen = set()

        def has_all():
            for it in watchers[0].changes(0.1):
                if not it.is_folder:
                    seen.add("+-"[it.is_deleted] + os.path.relpath(it.path, tmp_path))
            return seen >= set(wanted)

        wait_for(has_all)
        assert seen == set(wanted)

    def start(warn=pytest.fail):
        watchers.append(FileWatcher(rules, warn))
        # After its first scan, it finds nothing without an event.
        watchers[0]._scan()
        return expect

    yield start
    watchers[0].close()


def test_every_kind_of_edit_is_found_by_its_events(watched, tmp_path):
    expect, src = watched(), tmp_path / "a/src"

    for text in ("1", "2"):
        (tmp_path / "saved").write_text(text)
        (tmp_path / "saved").replace(tmp_path / "one.txt")
        expect("+one.txt")
    (src / "sub").rename(src / "moved")
    (src / ".file.swp").write_text("")
    expect("-a/src/sub/file", "+a/src/moved/file")
    (src / "moved/file").write_text("1")
    expect("+a/src/moved/file")
    shutil.rmtree(tmp_path / "a")
    expect("-a/src/moved/file")
    (src / "new/deep").mkdir(parents=True)
    (src / "new/deep/file").write_text("")
    expect("+a/src/new/deep/file")
    (src / "new/deep/file").unlink()
    (src / "link").symlink_to(tmp_path)
    expect("-a/src/new/deep/file", "+a/src/link")


def test_without_events_it_polls_and_says_so(watched, tmp_path, monkeypatch):
    def refuse(*paths, **options):
        raise OSError("OS file watch limit reached")

    monkeypatch.setattr(watchfiles, "watch", refuse)
    warnings = []
    expect = watched(warnings.append)

    (tmp_path / "a/src/new").write_text("")

    expect("+a/src/new")
    assert warnings == ["Edits are found by polling, which is slower: OS file watch limit reached"]
