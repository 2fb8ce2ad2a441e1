"""Tells the user's own source files from those of libraries and runtimes."""

from __future__ import annotations

import re

from readyup.supervisor.failures.log_errors.model import Location

_LIBRARY_PATH = re.compile(
    r"(?:site|dist)-packages/|/lib(?:64)?/(?:python|ruby|nodejs|go)|/readyup_agent/|/usr/share/"
    r"|node_modules/|/gems/|/vendor/|/go/pkg/mod/|/usr/local/go/|/rustc/|cargo/registry/"
    r"|/go/src/(?:golang|google|go\.)|/go/src/github\.com/(?:gin-gonic|labstack|gofiber|spf13)/"
    r"|^(?:<|node:|ext:|internal/|library/|/_/|/usr/(?:local/)?bin/)|/\.?venv/bin/|/bundle/bin/"
    r"|\.(?:pyx|pxi)$"
)
_LIBRARY_PACKAGE = re.compile(
    r"(?:java|javax|jakarta|jdk|sun|kotlin|kotlinx|scala|reactor|okhttp3|redis|ch\.qos"
    r"|com\.(?:sun|zaxxer|mysql|google|fasterxml|mongodb|rabbitmq|amazonaws|openai|anthropic)"
    r"|org\.(?:springframework|apache|postgresql|mariadb|hibernate|eclipse|yaml|slf4j|h2|sqlite"
    r"|flywaydb|json)|io\.(?:netty|grpc|lettuce|quarkus|micronaut|vertx)|dev\.langchain4j)[./]"
)


def own_location(file: str, line: str) -> Location | None:
    """Return the location, or None if the file is not the user's."""
    file = file.removeprefix("file://")
    return None if _LIBRARY_PATH.search(file) else Location(file, int(line))


def is_library_class(name: str) -> bool:
    return bool(_LIBRARY_PACKAGE.match(name))
