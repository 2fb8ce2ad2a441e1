"""Tests that ledgers written by earlier releases can still be read.

Real commands wrote `format-1/`: two good deploys, a failed one, and one that was killed.
Never edit it. Add a folder for a new format.
"""

import shutil
from pathlib import Path

import pytest

from readyup.supervisor.model.digest import resolve
from readyup.supervisor.model.replica import RestartPolicy
from readyup.supervisor.model.system import STORE
from readyup.supervisor.state.ledger import Ledger
from readyup.supervisor.state.storage import LocalStorage


@pytest.fixture
def ledger(tmp_path):
    return Ledger(
        LocalStorage(shutil.copytree(Path(__file__).with_name("format-1"), tmp_path / "shop"))
    )


def test_the_history_and_the_unfinished_deploy_are_read(ledger):
    state = ledger.load()

    outcomes = [entry.outcome for entry in state.history]
    assert (state.current, outcomes) == (2, ["deployed", "deployed", "failed", "interrupted"])
    assert (state.intent.phase, state.intent.revision) == ("rollout", 4)
    api = next(it for it in state.intent.serving if it.service == "api")
    assert (api.policy, api.container_name, api.to_be_stopped) == (
        RestartPolicy("always"),
        "shop-api",
        True,
    )
    assert ledger.save(state) == ledger.load()


@pytest.mark.parametrize("number", [1, 2])
def test_a_revision_is_read_and_still_describes_the_same_containers(ledger, number):
    spec = ledger.revision(number)

    assert set(spec.services) == {"api", "migrate", "worker", STORE}
    assert spec.services["api"].config["environment"]["VERSION"] == str(number)
    assert spec.services["worker"].replicas == 2
    # With other digests, the first deploy after an upgrade would replace every replica.
    again = resolve(spec, {name: service.image for name, service in spec.services.items()})
    assert again.services == spec.services


def test_a_report_is_read(ledger):
    (report,) = ledger.reports(pytest.fail)

    assert (report.source, report.revision) == ("deploy", 3)
    assert report.failures[0].log[-1] == "no such model"
