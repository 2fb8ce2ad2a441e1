"""How a canary's counts are shown in plain output and in a terminal."""

import io
from dataclasses import replace

from rich.console import Console

from readyup.cli.output.live_table import _canary_table
from readyup.cli.output.render import PlainRenderer
from readyup.supervisor.events import CanaryChanged

STARTED = CanaryChanged("api", "request", "running", 10, 50, timeout=600)


def test_plain_output_has_a_line_for_each_quarter_and_not_for_each_event(capsys):
    show = PlainRenderer()
    for number in range(50):
        event = replace(STARTED, new_finished=number, old_finished=9 * number, age=number / 2)
        show(event)
    show(replace(event, outcome="passed", new_finished=50, new_failed=1))

    assert capsys.readouterr().err.splitlines() == [
        "api canary: the new replicas get 10%, for 50 requests or 10m",
        "api canary: 0 of 13 requests failed (old replicas: 0 of 117)",
        "api canary: 0 of 25 requests failed (old replicas: 0 of 225)",
        "api canary: 0 of 38 requests failed (old replicas: 0 of 342)",
        "api canary passed after 24.5s: 1 of 50 requests failed (old replicas: 0 of 441)",
    ]


def test_at_80_columns_a_long_name_is_cut_and_the_counts_are_not():
    event = replace(STARTED, service="[red]" + "x" * 60, wanted=5000, new_finished=4321, age=1)
    console = Console(file=io.StringIO(), width=80)

    console.print(_canary_table([replace(event, old_finished=38889, old_failed=120)], 80))

    _, row = console.file.getvalue().splitlines()
    assert row.startswith("[red]x")
    assert all(it in row for it in ("4321/5000 requests", "0 of 4321", "120 of 38889", "9m59s"))
