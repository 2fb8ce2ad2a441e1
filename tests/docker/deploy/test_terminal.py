"""Tests the output of `deploy` on a terminal."""

import re

from support.terminal import Terminal

COLOUR = re.compile(rb"\x1b\[(\d+;)*(3[0-8]|9[0-7])(;\d+)*m")


def test_a_terminal_of_80_columns_gets_a_live_table(project):
    project.compose(
        db=project.agent("tcp=80", expose=["80"]),
        index=project.agent(
            "print=loading " + "very " * 40 + "slowly",
            "gate=next",
            "print=warming",
            "gate=last",
            "tcp=80",
            expose=["80"],
        ),
    )
    with Terminal(project, "deploy") as terminal:
        terminal.wait_for_row("db", "ready")
        row = terminal.wait_for_row("index", "starting", "loading")
        assert re.search(r"\ds", row), "the time since the start"
        assert sum("very" in line for line in terminal.lines()) == 1, "cut, not wrapped"

        project.open_gate("next")
        terminal.wait_for_row("index", "starting", "warming")
        assert not any("loading" in line for line in terminal.lines()), "redrawn in place"

        project.open_gate("last")
        assert terminal.wait() == 0
        assert "2/2" in terminal.lines()[-1]
        assert not terminal.cursor_hidden
        assert COLOUR.search(terminal.raw)


def test_a_failure_stays_on_the_screen_and_no_color_is_honoured(project):
    project.compose(api=project.agent("print=\x1b]0;title\x07", "import=faiss", expose=["80"]))

    with Terminal(project, "deploy", env={"NO_COLOR": "1"}) as terminal:
        assert terminal.wait() == 1
        screen = "\n".join(terminal.lines())

    assert re.search(r"(?ms)^--- begin .*^  \| ModuleNotFound.*^--- end .*^CRITICAL: ", screen)
    assert not COLOUR.search(terminal.raw)
    assert b"\x1b]0;" not in terminal.raw
