"""What a failure's report is made from."""

from dataclasses import replace

from readyup.supervisor.failures.collect import FailureCollector
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.model.spec import Service
from readyup.supervisor.planner.condition import Condition, SlotState
from readyup.supervisor.util.masking import Masker
from support.failure_corpus import LoggedContainers

SERVICE = Service("index")
RESTARTED = Replica("id", "shop-index-1", "index", 1, state="running", run="second", since=20)


class JustExited(LoggedContainers):
    """Its chunks have times. Like Docker, it has no `since` for a run that has ended."""

    def inspect(self, container):
        return replace(RESTARTED, state="exited", exit_code=1, since=0)

    def logs(self, replica, since, **_):
        yield from ((2, f"{line}\n".encode()) for time, line in self.chunks if time >= since)


def reported(error, **details):
    containers = JustExited([(10, "KeyError: 'in the first run'"), (30, error)])
    condition = Condition("failed", "reported", detail=error, **details)
    slot_state = SlotState(SERVICE, RESTARTED.place, RESTARTED, condition)
    spec = Revision("shop", {"index": SERVICE})
    return FailureCollector(containers, None, Masker()).one(spec, slot_state)


def test_a_restarted_agent_that_reports_and_exits_is_quoted_without_its_earlier_runs():
    failure = reported("ValueError: in the second run")

    assert (failure.exit_code, failure.log) == (1, ["ValueError: in the second run"])


def test_a_misspelled_handler_is_not_blamed_on_the_old_version():
    failure = reported("AttributeError: module 'index' has no attribute 'handel'", overlapped=True)

    assert failure.code == "import_error"
    assert failure.hint.startswith("Check the name handel")
    assert "old version" not in failure.hint
