"""Tests how a task's stored lines are shown."""

from types import SimpleNamespace

from readyup.supervisor.operations.tasks.logs import _emit_entries
from readyup.supervisor.util.masking import Masker
from readyup_agent import Event


def test_control_characters_are_removed_and_hide_no_secret():
    lines = ["\x1b]0;title\x07\x1b[2Jred\u202e", "sk-Qm7z\x1b[0mLw2XvB9r", "one\ntwo"]
    shown = []
    context = SimpleNamespace(masker=Masker(), emit=shown.append)
    context.masker.learn(["sk-Qm7zLw2XvB9r"])

    _emit_entries(context, "index", [Event("data", f"index-1 {it}", 1, 1) for it in lines], {})

    assert [list(it.lines) for it in shown] == [["red", "***", "one", "two"]]
