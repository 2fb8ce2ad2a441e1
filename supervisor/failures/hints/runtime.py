"""Hints for how a container ran or ended."""

from __future__ import annotations

import re

from readyup.supervisor.failures.hints.finding import Finding
from readyup.supervisor.failures.hints.network import endless_wait

_PYTHON = re.compile(r"python|\.py\b|gunicorn|uvicorn|celery", re.IGNORECASE)


def wrong_platform(finding: Finding) -> str:
    engine = finding.context.platform or "the engine's CPU"
    if finding.name:
        return f"Build or pull the image for {engine}, for example with `platform: {engine}`."
    return f"A script needs a #! line, and a program must be built for {engine}."


def native_crash(finding: Finding) -> str:
    context = finding.context
    hint = f"It crashed in native code ({finding.name})."
    command = context.replica.command if context.replica else ()
    is_python = _PYTHON.search(f"{command} {context.service.config.get('command')}")
    if not (is_python or context.service.handler) or "PYTHONFAULTHANDLER" in context.variables:
        return ""
    return f"{hint} Set PYTHONFAULTHANDLER=1 to see where."


def clean_exit(finding: Finding) -> str:
    if finding.context.service.has_probe("mcp"):
        return (
            "An MCP server on stdio exits when its input is closed. Run it with an HTTP transport."
        )
    return (
        "Keep its program in the foreground, or set `x-readyup: {job: true}` if it is meant to "
        "exit."
    )


def other_port(finding: Finding) -> str:
    ports, _, wanted = finding.name.partition("/")
    return f"Probe and publish port {ports}, or make it listen on {wanted}."


def slow_health_check(finding: Finding) -> str:
    if not finding.context.service.has_probe("healthcheck"):
        return ""
    return "If it is only slow to start, raise the health check's `start_period`."


def slow_start(finding: Finding) -> str:
    service = finding.context.service
    if hint := endless_wait(finding._replace(text=finding.context.last_line[:300])):
        return hint
    if service.is_scheduled_job:
        return "If it is only slow, raise the service's `x-readyup.timeout`."
    hint = "If it is only slow, raise `x-readyup.timeout` or pass --timeout."
    is_open = any(
        it.listening and it.port in service.probed_ports for it in finding.context.sockets
    )
    if service.has_probe("tcp") and not (service.settings.ready or is_open):
        return f"If it is not meant to listen, set `x-readyup: {{ready: running}}`. {hint}"
    return hint
