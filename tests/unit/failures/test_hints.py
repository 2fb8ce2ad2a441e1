"""Hints that use the project's services, variables and files."""

import pytest
import yaml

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
