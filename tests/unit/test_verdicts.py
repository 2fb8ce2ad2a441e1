"""Tests the error of a command that has already recovered an interrupted one."""

import pytest

from readyup.supervisor.errors import NOTHING_TOUCHED, ConfigError, Interrupted, LedgerError
from readyup.supervisor.operations.deploy.verdicts import after_recovery


@pytest.mark.parametrize(
    ("error", "code"),
    [
        (ConfigError(f"The volume is in use. {NOTHING_TOUCHED} Stop its writer."), 1),
        (LedgerError(f"The ledger is out of date. {NOTHING_TOUCHED}"), 1),
        (Interrupted(), 130),
    ],
)
def test_an_error_after_a_recovery_does_not_claim_that_nothing_was_touched(error, code):
    converted = after_recovery(error)

    assert converted.exit_code == code
    assert NOTHING_TOUCHED not in str(converted)
    assert "Nothing else was touched." in str(converted)
