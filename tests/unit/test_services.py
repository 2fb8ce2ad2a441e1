"""What follows from a service's keys: its update order, its timeout, and whether it may end."""

import pytest

from readyup.supervisor.model.settings import ServiceSettings
from readyup.supervisor.model.spec import Image, Service

START_FIRST = {"deploy": {"update_config": {"order": "start-first"}}}
IMAGE_WITH_CHECK = Image(healthcheck={"Test": ["CMD", "curl", "localhost"]})


def checked_by(command, **keys):
    return Service("api", {"healthcheck": {"test": ["CMD-SHELL", command]}, **keys})


@pytest.mark.parametrize(
    "command",
    [
        "curl -f http://api:8000/health",
        "wget -q --spider http://api/",
        "curl api:8000",
        "pg_isready -h api",
        "redis-cli --host=api ping",
        "nc -z api 8000",
        "python -c \"import socket; socket.create_connection(('api', 8000))\"",
        "psql postgres://user@api/db",
        "curl http://backend/",
    ],
)
def test_a_check_that_calls_its_own_name_forces_stop_first(command):
    service = checked_by(command, networks={"default": {"aliases": ["backend"]}}, **START_FIRST)

    assert service.stop_first == "a check that calls the service by its name"


@pytest.mark.parametrize(
    "command",
    [
        "curl -f http://localhost:8000/api/health",
        "curl -f http://localhost:8000/api/1",
        "curl http://api.example.com/",
        "curl http://api-gateway:8000/",
        "python -c 'import api'",
        "/usr/bin/api health",
    ],
)
def test_other_uses_of_the_name_do_not(command):
    assert checked_by(command, **START_FIRST).stop_first is None


@pytest.mark.parametrize(
    ("check", "settings", "seconds"),
    [
        ({}, {}, 120),
        ({"interval": "10s", "retries": 120, "timeout": "5s"}, {}, 1205),
        ({"interval": "5m"}, {}, 930),
        ({"interval": "1s", "start_period": "10m"}, {}, 633),
        ({"interval": "1s"}, {}, 120),
        ({}, {"job": True}, 3600),
    ],
)
def test_the_default_timeout_covers_a_check_and_a_job(check, settings, seconds):
    config = {"healthcheck": {"test": ["CMD", "true"], **check}}

    assert Service("api", config, ServiceSettings(settings)).default_timeout == seconds


@pytest.mark.parametrize(
    ("config", "may_complete"),
    [
        ({"command": ["migrate"], "restart": "no"}, True),
        ({"entrypoint": ["migrate"], "restart": "on-failure:3"}, True),
        ({"command": ["serve"]}, False),
        ({"restart": "no"}, False),
        ({"command": ["serve"], "restart": "no", "expose": ["80"]}, False),
        ({"command": ["serve"], "restart": "no", "healthcheck": {"test": ["CMD", "up"]}}, False),
    ],
)
def test_only_a_one_shot_may_end_despite_its_images_check(config, may_complete):
    assert Service("api", config, image=IMAGE_WITH_CHECK).may_complete == may_complete
