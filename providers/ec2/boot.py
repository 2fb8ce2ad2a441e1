"""Waits for new instances to boot, until they accept SSH and Docker is running."""

from __future__ import annotations

import time
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from readyup.providers.ec2.access import address_of, destination_of
from readyup.providers.ec2.aws import instances, keys
from readyup.providers.ec2.aws.instances import Instance
from readyup.providers.ec2.aws.user_data import HOST_KEY_PATH, LOG_PATH, OUTCOME_PATH
from readyup.providers.ec2.resources import AwsResources
from readyup.providers.ssh.connection.destination import Destination
from readyup.providers.ssh.connection.errors import HostKeyError, LoginError
from readyup.providers.ssh.connection.transport import (
    CONNECT_TIMEOUT,
    SSH_ERRORS,
    connect,
)
from readyup.supervisor.errors import UnavailableError
from readyup.supervisor.events import Progress
from readyup.supervisor.util import clock
from readyup.supervisor.util.durations import format_duration
from readyup.supervisor.util.log import get_logger
from readyup.supervisor.util.text import one_line

log = get_logger(__name__)

_STATUS_SCRIPT = f"""\
echo "@outcome $(cat {OUTCOME_PATH})"; echo "@key $(cat {HOST_KEY_PATH})"
echo "@docker $(timeout 8 docker version >/dev/null && echo up)"
echo "@log $(tail -n 3 {LOG_PATH} | tr '\\n' ' ')"
"""
_MAX_PARALLEL_CHECKS = 32


class BootError(UnavailableError):
    """An instance failed or timed out before Docker was running on it."""


class _Stage(NamedTuple):
    """One step of an instance's first boot."""

    # Completes "waiting for ...".
    awaited: str
    # Shown if the boot times out at this stage.
    remedy: str = ""


_LISTED = _Stage("EC2 to list it")
_RUNNING = _Stage("EC2 to start it")
_ADDRESS = _Stage(
    "an address", "Use a subnet that gives public addresses, or set `private_addresses: true`."
)
_SSH = _Stage(
    "SSH",
    "Check that `ssh_from` includes this machine's address, and that the subnet has a route "
    "to that address.",
)
_HOST_KEY = _Stage("its host key", "An `image` of your own needs cloud-init.")
_LOGIN = _Stage("the login", "Check `ssh_user` and `identity`.")
_CLOUD_INIT = _Stage(
    "cloud-init", "To install Docker, the instance must be able to reach its package mirror."
)
_DOCKER = _Stage("Docker")


class _Waiting(NamedTuple):
    """The stage that an instance has not passed yet, with the latest error or log lines."""

    stage: _Stage
    detail: str = ""


def await_boot(resources: AwsResources, wanted: Mapping[str, str]) -> list[Instance]:
    """Wait until the instances have booted and their own host keys are pinned, and return them.

    `wanted` maps slot names to instance ids.
    """
    began, timeout = time.monotonic(), resources.settings.instance_timeout
    check = partial(_check_boot, resources, resources.identity())
    ready: dict[str, Instance] = {}
    while True:
        listed = {instance.id: instance for instance in resources.list_instances()}
        pending = {name: listed.get(id_) for name, id_ in wanted.items() if name not in ready}
        results = clock.parallel("boot", check, pending.values(), _MAX_PARALLEL_CHECKS)
        for name, result in zip(pending, results, strict=True):
            if isinstance(result, Instance):
                ready[name] = result
                resources.emit(Progress(name, f"{result.id} is up", finished=True))
            elif time.monotonic() - began > timeout:
                raise _timeout_error(f"{wanted[name]} ({name})", result, timeout)
            else:
                log.debug("%s is waiting for %s: %s", name, result.stage.awaited, result.detail)
                resources.emit(Progress(name, f"waiting for {result.stage.awaited}"))
        if len(ready) == len(wanted):
            return [ready[name] for name in wanted]
        resources.aws.wait_to_poll(began)


def _timeout_error(label: str, waiting: _Waiting, timeout: float) -> BootError:
    stage = waiting.stage
    detail = f" ({one_line(waiting.detail)})" if waiting.detail else ""
    remedy = f"{stage.remedy} If it is only slow, raise `instance_timeout`.".strip()
    return BootError(
        f"{label} was still waiting for {stage.awaited} after {format_duration(timeout)}{detail}. "
        + remedy
    )


def _check_boot(
    resources: AwsResources, identity: Path, instance: Instance | None
) -> Instance | _Waiting:
    """Check how far the boot has come. Once it has finished, pin the host key."""
    if instance is None:
        return _Waiting(_LISTED)
    if instance.gone or instance.stopped:
        raise BootError(
            f"{instance.label} is {instance.state_description}, and never finished booting."
        )
    if instance.state != "running":
        return _Waiting(_RUNNING)
    if not address_of(instance, resources.settings):
        return _Waiting(_ADDRESS)
    if instance.booted:
        return instance
    destination = destination_of(instance, resources.settings, identity)
    try:
        outcome = _read_host_key(instance, destination)
    except HostKeyError as error:
        # sshd may start before cloud-init has installed the host keys.
        return _Waiting(_HOST_KEY, str(error))
    except LoginError as error:
        return _Waiting(_LOGIN, error.summary)
    except BootError:
        raise
    except UnavailableError as error:
        return _Waiting(_SSH, str(error))
    if isinstance(outcome, _Waiting):
        return outcome
    return instances.pin_host_key(resources.aws, instance, outcome) or _Waiting(_LISTED)


def _read_host_key(instance: Instance, destination: Destination) -> str | _Waiting:
    """Return the host key that the instance generated, once its setup has finished.

    That key replaces the boot key, which anyone with access to the user data can read.
    """
    answers = _query_status(destination)
    if answers.get("@outcome") == "failed":
        raise BootError(f"{instance.label} could not be set up: {one_line(answers['@log'])}")
    if answers.get("@outcome") != "done":
        return _Waiting(_CLOUD_INIT, answers.get("@log", ""))
    if not answers.get("@docker"):
        return _Waiting(_DOCKER)
    if not (key := keys.parse_public_key(answers["@key"])):
        return _Waiting(_HOST_KEY, f"{HOST_KEY_PATH} has no key")
    connect(replace(destination, pinned_keys=(key,)), booting=True).close()
    return key


def _query_status(destination: Destination) -> dict[str, str]:
    # Log in again each time, because a session does not see groups that the user joins later.
    with closing(connect(destination, booting=True)) as connection:
        try:
            channel = connection.open_session(timeout=CONNECT_TIMEOUT)
            channel.settimeout(2 * CONNECT_TIMEOUT)
            channel.exec_command(_STATUS_SCRIPT)
            text = channel.makefile("rb").read(1 << 16).decode(errors="replace")
        except SSH_ERRORS as error:
            raise UnavailableError(str(error) or "the connection was closed") from error
    answers = {line.partition(" ")[0]: line.partition(" ")[2].strip() for line in text.split("\n")}
    return answers if "@log" in answers else {}
