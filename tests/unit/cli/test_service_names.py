"""Tests of the advice for a name that is not a service's."""

import pytest

from readyup.supervisor.errors import ConfigError
from readyup.supervisor.operations.checks.service_names import require_services


@pytest.mark.parametrize(
    ("name", "known", "advice"),
    [
        ("my-api", [], "Is it deployed"),
        ("shop-my-api-run-4aac06", ["my-api"], "`readyup logs my-api`.*`docker stop`"),
        ("shop-my-api-1-9f2c", ["my-api", "my"], "mean my-api.*not a replica's"),
        ("shop-my-api-1-1663", ["my-api"], "mean my-api.*not a replica's"),
        ("my-api-2", ["my-api"], "mean my-api.*not a replica's"),
        ("my-apj", ["my-api"], r"mean my-api\?$"),
        ("shop-db-1", ["web", "queue"], "It has queue and web"),
    ],
)
def test_the_error_says_what_the_name_is(name, known, advice):
    with pytest.raises(ConfigError, match=advice):
        require_services("shop", [name], known)
