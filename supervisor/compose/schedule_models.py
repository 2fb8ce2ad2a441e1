"""The pydantic model of `x-readyup.schedule`."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from readyup.supervisor.compose.settings_values import Section, Timeout, optional
from readyup.supervisor.util.cron import check_cron, check_timezone

# The daemon itself needs a moment to start a run.
_MIN_START_WITHIN = 10


def _check_payload(payload: object) -> object:
    from readyup_agent import protocol

    protocol.encode(payload, "payload")
    return payload


def _check_start_within(seconds: float) -> float:
    if seconds < _MIN_START_WITHIN:
        raise ValueError(f"must be at least {_MIN_START_WITHIN}s; write it like 1h")
    return seconds


class Schedule(Section):
    """When the daemon runs a job, or submits a task."""

    cron: Annotated[str, Field(max_length=1000), AfterValidator(check_cron)] = Field(
        description="A cron expression, such as `0 3 * * *`."
    )
    timezone: Annotated[str, AfterValidator(check_timezone)] = optional(
        "The time zone of the expression. Default: UTC."
    )
    overlap: Literal["skip", "replace", "allow"] = optional(
        "What happens if the last run is still going when the next is due. Default: skip."
    )
    start_within: Annotated[Timeout, AfterValidator(_check_start_within)] = optional(
        "How late a run may start. At least 10s. Default: until the next run is due."
    )
    payload: Annotated[Any, AfterValidator(_check_payload)] = optional(
        "For a service that takes tasks, the payload of each task."
    )


def _expand_cron(value: object) -> object:
    if not isinstance(value, str | dict):
        raise ValueError('must be a cron expression or a mapping; write it like "0 3 * * *"')
    return {"cron": value} if isinstance(value, str) else value


ScheduleOrCron = Annotated[
    Schedule, BeforeValidator(_expand_cron, json_schema_input_type=Schedule | str)
]
