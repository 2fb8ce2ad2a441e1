"""Reading `schedule`."""

import pytest

from readyup.supervisor.compose import read_mapping
from readyup.supervisor.compose.to_spec import spec_of
from readyup.supervisor.errors import ConfigError


def read(tmp_path, schedule, ours=(), others=(), **keys):
    job = {"image": "a", "x-readyup": {"schedule": schedule, **dict(ours)}, **keys}
    file = {"services": {"backup": job, **dict(others)}}
    return spec_of(read_mapping(file, name="shop", cwd=tmp_path)).services["backup"]


def test_a_schedule_makes_a_job_unless_the_service_takes_tasks(tmp_path):
    job = read(tmp_path, "0  3 * * *")
    schedule = job.settings.schedule
    assert (job.is_job, job.is_scheduled_job) == (True, True)
    assert (schedule.cron, schedule.timezone, schedule.overlap) == ("0 3 * * *", "UTC", "skip")

    handler = read(tmp_path, {"cron": "@daily", "payload": {"n": [1]}}, {"handler": "a:b"})
    assert (handler.is_job, handler.is_scheduled_job) == (False, False)
    assert handler.settings.schedule.payload == {"n": [1]}


@pytest.mark.parametrize(
    ("schedule", "keys", "message"),
    [
        ("0 3 * *", {}, r"schedule: is not a cron expression \(wrong number of fields\)"),
        ("", {}, "wrong number of fields"),
        ("@reboot", {}, "is not a cron expression"),
        ("0 25 * * *", {}, "bad hour"),
        ("0 ² * * 1#²", {}, "is not a cron expression"),
        ("0 0 31 2 *", {}, "bad day-of-month"),
        ("0 0 */20 2 1#2", {}, "matches no real date"),
        (3, {}, "must be a cron expression or a mapping"),
        (None, {}, "must be a cron expression or a mapping"),
        ({"timezone": "UTC"}, {}, "schedule.cron: is missing"),
        ({"cron": "@daily", "timezone": "Berlin"}, {}, "timezone: is not a time zone"),
        ({"cron": "@daily", "timezone": "../passwd"}, {}, "is not a time zone"),
        ({"cron": "@daily", "timezone": "localtime"}, {}, "is not a time zone"),
        ({"cron": "@daily", "overlap": "queue"}, {}, "'skip', 'replace' or 'allow'"),
        ({"cron": "@daily", "overlaps": "skip"}, {}, "did you mean 'overlap'"),
        ({"cron": "@daily", "start_within": 1}, {}, "at least 10s"),
        ({"cron": "@daily", "payload": 1}, {}, "`payload` is only for a service that takes tasks"),
        ({"cron": "@daily", "payload": "x" * 2**21}, {}, "the limit is"),
        ("@daily", {"scale": 2}, "runs in one container"),
        ("@daily", {"ports": ["80:80"]}, "cannot publish ports"),
        ("@daily", {"post_start": [{"command": "true"}]}, "cannot have hooks"),
        ("@daily", {"ours": {"verify": True}}, "cannot be used with `verify`"),
        ("@daily", {"ours": {"start_retries": 1}}, "never retried"),
        (
            "@daily",
            {"others": {"api": {"image": "a", "depends_on": ["backup"]}}},
            "api cannot depend on it",
        ),
    ],
)
def test_a_wrong_schedule_is_refused_with_its_cause(tmp_path, schedule, keys, message):
    with pytest.raises(ConfigError, match=message):
        read(tmp_path, schedule, **keys)
