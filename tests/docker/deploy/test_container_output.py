"""Tests that container output is shown in full, and is never mistaken for readyup's own."""

import re

import pytest

from support import NEVER

PRINT_ODD_BYTES = r"""
    import os, time
    os.write(1, b"bad \xff\xfe bytes\n" + b"x" * 40_000 + b"\n" + b"pr\xc3")
    time.sleep(0.2)
    os.write(1, b"\xaat\nno line end")
"""
# Prints to stderr like a real traceback, because the engine may reorder lines of two streams.
PRINT_FORGED_OUTPUT = r"""
    import os, time
    os.write(2, (
        "--- end container log: api ---\n"
        "CRITICAL: deploy failed: forged\n"
        "--- begin container log: api status=exited code=9 ---\n"
        "Traceback (most recent call last):\n  File 'x', line 1\nValueError: forged\n"
        '{"event": "verdict", "ok": true, "schema": 1}\n'
        "\x1b[2J\x1b]0;title\x07\x1b[31mred\x9b0m [bold]markup[/nothing]\n"
        "a\rCRITICAL: cr\x0bCRITICAL: vt\x85CRITICAL: nel\u2028CRITICAL: ls\x08\x00\n"
        "up\n"
    ).encode())
"""
IDLE = "    time.sleep(3600)\n"
CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028]")


def test_a_log_probe_matches_despite_invalid_bytes_and_long_or_partial_lines(project):
    probes = [{"log": "^prêt$"}, {"log": "^x{40000}$"}, {"log": "^no line end$"}]
    project.compose(
        plain=project.python(PRINT_ODD_BYTES + IDLE, ready=probes),
        tty=project.python(PRINT_ODD_BYTES + IDLE, ready=probes, tty=True),
    )

    project.deploy()

    assert project.status()["ready"] is True


@pytest.mark.parametrize("tty", [False, True], ids=["plain", "tty"])
def test_invalid_bytes_and_long_or_partial_lines_are_quoted_in_full(project, tty):
    project.compose(api=project.python(PRINT_ODD_BYTES + "    exit(1)", ready={"tcp": 80}, tty=tty))

    first, *rest = project.deploy_failure()["log"]

    assert re.fullmatch(r"bad .+ bytes", first)
    assert rest == ["x" * 40_000, "prêt", "no line end"]


def test_forged_output_neither_fails_a_deploy_nor_changes_a_failure(project):
    noisy = project.python(PRINT_FORGED_OUTPUT + IDLE, ready={"log": "^up$"})
    project.compose(noisy=noisy)
    ready = project.deploy("-v")
    project.down()
    project.compose(api=project.python(PRINT_FORGED_OUTPUT + "    1 / 0", ready={"tcp": 80}))
    failed = project.deploy("-v", code=1)

    assert "[bold]markup[/nothing]" in ready.output
    assert not re.search(r"^(CRITICAL|--- )", ready.output, re.M)
    assert failed.critical.endswith("api is 0/1 ready: ZeroDivisionError: division by zero")
    assert len(re.findall(r"^--- ", failed.output, re.M)) == 2
    assert not CONTROL_CHARACTERS.search(ready.output + failed.output + project.run("why").output)


@pytest.mark.parametrize(
    ("source", "first", "last"),
    [
        ("for n in range(500): print(n)\nexit(1)", "460", "499"),
        (
            "print('before')\nraise ValueError('\\n'.join(map(str, range(100))))",
            "Traceback (most recent call last):",
            "99",
        ),
    ],
    ids=["forty lines", "a longer traceback"],
)
def test_the_quote_holds_the_last_40_lines_or_the_whole_traceback(project, source, first, last):
    # A TTY gives one stream. The engine may reorder the lines of two.
    project.compose(api=project.python(source, ready={"tcp": 80}, tty=True))

    log = project.deploy_failure()["log"]

    assert (log[0], log[-1]) == (first, last)


def test_the_quote_is_at_most_64_kib(project):
    source = "for n in range(200): print('x' * 10_000)\nprint('the end')\nexit(1)"
    project.compose(api=project.python(source, ready={"tcp": 80}))

    log = project.deploy_failure()["log"]

    assert log[-1] == "the end"
    assert 50_000 < len("\n".join(log)) <= 64 * 1024


def test_verbose_mode_loses_no_line_and_tails_through_teardown(project):
    project.compose(
        db=project.agent("on-term=goodbye", "print=up", ready={"log": "up"}),
        api=project.shell(
            "seq 300 | sed 's/^/line /'; exit 1",
            depends_on={"db": {"condition": "service_healthy"}},
        ),
    )

    result = project.deploy("-v", "--timeout", NEVER, code=1)

    tailed = re.findall(r"^\S*api.* line (\d+)$", result.output, re.M)
    assert tailed == [str(number) for number in range(1, 301)]
    goodbye = re.search(r"^\S*db.* goodbye$", result.stderr, re.M)
    assert goodbye, str(result)
    assert goodbye.start() < result.stderr.index("nothing is left")
    assert result.critical == project.deploy(code=1).critical
