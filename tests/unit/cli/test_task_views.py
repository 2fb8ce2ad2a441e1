"""How the `task` commands print a task."""

import pytest

from readyup.cli.output import views
from readyup.supervisor.tasks.record import info_of
from readyup.supervisor.util.masking import Masker


@pytest.mark.parametrize(("attempts", "is_shown"), [("0", False), ("1", True)])
def test_a_replica_and_a_start_are_shown_only_for_an_attempt_that_counts(attempts, is_shown):
    fields = {"state": "queued", "attempts": attempts, "replica": "shop-a-1", "started": "1000"}
    task = info_of("t", "a", fields, Masker())

    one, table = "\n".join(views.task(task)), "\n".join(views.tasks([task], more=False))

    assert ["shop-a-1" in one, "Started:" in one, "shop-a-1" in table] == [is_shown] * 3
