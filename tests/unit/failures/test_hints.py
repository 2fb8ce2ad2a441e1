"""Hints that use the project's services, variables and files."""

import pytest
import yaml

from readyup.supervisor.errors import DeployError
from readyup.supervisor.events import Failure, Verdict
from support.failure_corpus import diagnose_project

TRACEBACK = 'Traceback (most recent call last):\n  File "/app/main.py", line 3, in <module>\n'
NO_KEY = "    os.environ[name]\nKeyError: 'OPENAI_API_KEY'"
REFUSED = "ConnectionRefusedError: [Errno 111] Connection refused"
NO_NAME = "socket.gaierror: [Errno -2] Name or service not known"
HANDLED = f"\nDuring handling of the above exception, another exception occurred:\n\n{TRACEBACK}"
OTHERS = {
    "cache": {"image": "redis"},
    "postgres": {
        "image": "postgres",
        "ports": ["5433:5432"],
        "environment": {"POSTGRES_PASSWORD": "postgres"},
    },
}


def failure(error, files=None, others=OTHERS, **api):
    compose = yaml.safe_dump({"services": {"api": {"image": "app", **api}, **others}})
    return diagnose_project(f"{TRACEBACK}{error}\n".encode(), compose, "api", files=files)


@pytest.mark.parametrize(
    ("error", "environment", "advice"),
    [
        (NO_NAME, {"CACHE_HOST": "cahce"}, "Did you mean cache (in CACHE_HOST)?"),
        (NO_NAME, {"URL": "redis://redis"}, "Did you mean cache (in URL)?"),
        ("Error: getaddrinfo ENOTFOUND postgress", {}, "Did you mean postgres?"),
        ("Error: getaddrinfo ENOTFOUND search", {}, "The other services are: cache and postgres."),
        ("Error: getaddrinfo ENOTFOUND cache.example.com", {}, "Check the name cache.example.com"),
        ("Error: getaddrinfo ENOTFOUND host.docker.internal", {}, "host-gateway"),
        ("Error: connect ECONNREFUSED 127.0.0.1:6379", {}, "Connect to cache:6379."),
        ("Error: connect ECONNREFUSED ::1:6379", {}, "Connect to cache:6379."),
        (f"{NO_NAME} 'kL9pQ2wZ@db'", {"DB": "mysql://u:X7@kL9pQ2wZ@db/x"}, "Percent-encode"),
        (f"{REFUSED} localhost:6379: lookup failed", {}, "Connect to cache:6379."),
        (REFUSED, {"DB": "postgresql://u@localhost:5433/x"}, "Connect to postgres:5432 (in DB)."),
        (REFUSED, {"DB_HOST": "postgres", "DB_PORT": "5433"}, "published on the host only"),
        ("OSError: Connection refused: cache:6379", {}, "{cache: {condition: service_healthy}}"),
        (
            "Error: listen EADDRINUSE :::80",
            {"PORT": "80", "ADMIN_PORT": "80"},
            "ADMIN_PORT and PORT",
        ),
        ("OSError: Connection refused: localhost:11434", {}, "host.docker.internal"),
    ],
)
def test_a_failed_connection_gets_the_service_that_was_meant(error, environment, advice):
    assert advice in failure(error, environment=environment).hint


@pytest.mark.parametrize(
    ("error", "api"),
    [
        (REFUSED, {}),
        (REFUSED, {"environment": {"A": "http://localhost:1000", "B": "http://localhost:2000"}}),
        (REFUSED, {"environment": {"CORS_ORIGIN": "http://localhost:3000"}}),
        ("OSError: Connection refused: localhost:6379", {"network_mode": "host"}),
        ("OSError: Connection refused: localhost:8000", {"expose": [8000]}),
        (NO_NAME, {}),
        ("    row[name]\nKeyError: 'USER_ID'", {}),
        (NO_KEY, {"environment": {"OPENAI_API_KEY": "sk-123456"}}),
        ("ValueError: bad", {}),
        (f"ModuleNotFoundError: No module named 'tzdata'\n{HANDLED}ZoneError: 'Berln'", {}),
    ],
)
def test_there_is_no_hint_when_the_remedy_is_uncertain(error, api):
    assert failure(error, **api).hint == ""


def test_services_that_share_no_network_are_told_so():
    compose = """
        services: {api: {image: app, networks: [front]}, cache: {image: redis}}
        networks: {front: {}}
    """
    found = diagnose_project(b"Error: getaddrinfo ENOTFOUND cache\n", compose, "api")

    assert "api and cache share no network" in found.hint


@pytest.mark.parametrize(
    ("files", "api", "advice"),
    [
        ({}, {}, "Set OPENAI_API_KEY under the `environment` of api."),
        ({"a.env": "A=1"}, {"env_file": "a.env"}, "Set OPENAI_API_KEY in a.env."),
        ({".env": "OPENAI_API_KEY=sk-123456"}, {}, "is in .env, but api does not get it"),
        ({".env.example": "OPENAI_API_KEY=sk-123456"}, {}, "under the `environment` of api"),
        ({".env": "OPENAI_API_KEY="}, {}, "under the `environment` of api"),
        ({".env": "OPENAI_APIKEY=sk-123456"}, {}, ".env has OPENAI_APIKEY"),
        ({}, {"environment": {"OPENAI_KEY": "sk-123456"}}, "api has OPENAI_KEY"),
        ({}, {"environment": {"GEMINI_API_KEY": "sk-123456"}}, "under the `environment` of api"),
        ({}, {"environment": ["OPENAI_API_KEY"]}, "OPENAI_API_KEY is empty in api"),
    ],
)
def test_a_missing_variable_gets_its_env_file_or_its_near_spelling(files, api, advice):
    found = failure(NO_KEY, files, **api)

    assert advice in found.hint
    assert "sk-123456" not in found.hint
    assert (found.code, found.file, found.line) == ("missing_variable", "/app/main.py", 3)


def test_a_401_gets_the_variable_that_holds_the_key():
    keys = {"OPENAI_API_KEY": "sk-123456", "STRIPE_API_KEY": "sk-654321", "JWT_SECRET": "abcdefg"}

    found = failure("openai.AuthenticationError: Error code: 401", environment=keys)

    assert found.hint == "The server rejected the API key. Check OPENAI_API_KEY."


def test_a_rejected_password_is_compared_with_the_server_s_and_is_not_shown():
    error = 'OperationalError: FATAL:  password authentication failed for user "app"'

    found = failure(error, environment={"DB": "postgresql://app:hunter22@postgres/app"})

    assert found.hint == "The password in DB differs from POSTGRES_PASSWORD of postgres."


NOT_EMPTY = 'initdb: error: directory "/var/lib/postgresql/data" exists but is not empty'
LOST_FOUND = "It contains a lost+found directory, perhaps due to it being a mount point."
MOUNT_POINT = (
    "Using a mount point directly as the data directory is not recommended.\n"
    "Create a subdirectory under the mount point."
)


@pytest.mark.parametrize(
    ("log", "is_advised"),
    [
        (f"{NOT_EMPTY}\ninitdb: detail: {LOST_FOUND}\ninitdb: hint: {MOUNT_POINT}", True),
        # Before Postgres 15.
        (f"{NOT_EMPTY}\n{LOST_FOUND}\n{MOUNT_POINT}", True),
        (f"{NOT_EMPTY}\ninitdb: hint: If you want to create a new database", False),
    ],
)
def test_postgres_is_told_to_use_a_subfolder_only_beside_lost_and_found(log, is_advised):
    found = diagnose_project(f"{log}\n".encode(), "services: {db: {image: postgres}}", "db")

    assert found.code == "data_folder_not_empty"
    assert ("PGDATA=/var/lib/postgresql/data/pgdata" in found.hint) == is_advised


# The engine reads stdout and stderr separately, so the error can come between any of these lines.
INITDB_STDOUT = [
    'The files belonging to this database system will be owned by user "postgres".',
    "This user must also own the server process.",
    'The database cluster will be initialized with locale "C.UTF-8".',
    'The default database encoding has accordingly been set to "UTF8".',
    'The default text search configuration will be set to "english".',
    "Data page checksums are disabled.",
]


@pytest.mark.parametrize("at", range(len(INITDB_STDOUT)))
def test_the_order_of_the_streams_does_not_hide_the_advice_for_postgres(at):
    lines = [*INITDB_STDOUT[:at], NOT_EMPTY, LOST_FOUND, MOUNT_POINT, *INITDB_STDOUT[at:], ""]

    found = diagnose_project("\n".join(lines).encode(), "services: {db: {image: postgres}}", "db")

    assert "PGDATA=" in found.hint


def test_an_error_gives_a_shared_hint_once_unless_it_follows_a_log():
    def failed(service, status=""):
        return Failure(service, f"{service}-1", "launch", None, "refused", "Fix it.", [], status)

    refused = DeployError(Verdict(False, failures=[failed("one"), failed("two")]))
    exited = DeployError(Verdict(False, failures=[failed(it, "exited") for it in ("one", "two")]))

    assert [str(it).count("Hint: Fix it.") for it in (refused, exited)] == [1, 2]
