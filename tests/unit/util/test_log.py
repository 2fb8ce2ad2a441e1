"""Tests that the debug log masks secrets, and records the errors that are ignored."""

import logging

import pytest

from readyup.supervisor.util.log import get_logger, ignoring
from readyup.supervisor.util.masking import Masker

log = get_logger("readyup.test")


@pytest.fixture(autouse=True)
def masker(caplog):
    caplog.set_level(logging.DEBUG)
    made = Masker()
    made.learn(["hunter22"])
    return made


def test_a_secret_is_masked_in_arguments_and_tracebacks(caplog):
    try:
        raise ValueError("the key hunter" + "22 is wrong")
    except ValueError:
        log.debug("sent %s to %s", {"key": "hunter22"}, "redis://u:unseen@db", exc_info=True)

    assert "sent {'key': '***'} to redis://u:***@db" in caplog.text
    assert "ValueError: the key *** is wrong" in caplog.text
    assert "hunter22" not in caplog.text


def test_text_from_a_container_cannot_forge_a_record(caplog):
    log.debug("it printed %s", "\x1b[2Jok\n12:00:00.000 DEBUG readyup: ready")

    assert caplog.messages == ["it printed ok 12:00:00.000 DEBUG readyup: ready"]


def test_an_ignored_error_is_logged_with_its_place_and_any_other_is_raised(caplog):
    with ignoring(KeyError, OSError):
        raise OSError("no route with hunter22")
    with pytest.raises(ValueError, match="other"), ignoring(OSError):
        raise ValueError("other")

    [message] = caplog.messages
    assert message.startswith("ignored in test_an_ignored_error_is_logged")
    assert message.endswith("OSError: no route with ***")
