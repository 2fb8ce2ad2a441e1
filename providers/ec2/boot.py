"""Waits for new instances, stage by stage, until they can take containers."""

from __future__ import annotations

import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from readyup.providers.ec2.access import address_of, destination_of
from readyup.providers.ec2.aws import instances, keys
from readyup.providers.ec2.aws.instances import Instance
from readyup.providers.ec2.aws.user_data import HOST_KEY, LOG, OUTCOME
from readyup.providers.ec2.resources import Estate
from readyup.providers.ssh.connection.destination import Destination
from readyup.providers.ssh.connection.host_keys import HostKeyError
from readyup.providers.ssh.connection.transport import BROKEN, CONNECT_TIMEOUT, LoginError, connect
from readyup.supervisor.errors import UnavailableError
from readyup.supervisor.events import Progress
from readyup.supervisor.util.durations import format_duration
from readyup.supervisor.util.text import one_line

_QUESTIONS = f"""\
echo "@outcome $(cat {OUTCOME})"; echo "@key $(cat {HOST_KEY})"
echo "@docker $(timeout 8 docker version >/dev/null && echo up)"
echo "@log $(tail -n 3 {LOG} | tr '\\n' ' ')"
"""
_REMEDIES = {
    "EC2 to list it": "",
    "EC2 to start it": "",
    "an address": "Use a subnet that gives public addresses, or set `private_addresses: true`.",
    "SSH": "Check that `ssh_from` covers this machine, and that the subnet has a route to it.",
    "its host key": "An `image` of your own needs cloud-init.",
    "the login": "Check `ssh_user` and `identity`.",
    "cloud-init": "To install Docker, it needs a route to its package mirror.",
    "Docker": "",
}


class BootError(UnavailableError):
    """An instance did not get as far as a running Docker."""


class _Stage(NamedTuple):
    awaited: str
    detail: str = ""


def await_boot(estate: Estate, wanted: Mapping[str, str]) -> list[Instance]:
    """Given instances' ids by seat, return them once each one's own host key is pinned."""
    began, patience = time.monotonic(), estate.settings.instance_timeout
    identity = estate.identity()
    ready: dict[str, Instance] = {}
    with ThreadPoolExecutor(min(len(wanted), 32) or 1, "boot") as pool:
        while True:
            listed = {instance.id: instance for instance in estate.listed()}
            looks = {
                seat: pool.submit(_advance, estate, listed.get(id_), identity)
                for seat, id_ in wanted.items()
                if seat not in ready
            }
            for seat, look in looks.items():
                stage = look.result()
                if isinstance(stage, Instance):
                    ready[seat] = stage
                    estate.emit(Progress(seat, f"{stage.id} is up", finished=True))
                elif time.monotonic() - began > patience:
                    raise _overdue(f"{wanted[seat]} ({seat})", stage, patience)
                else:
                    estate.emit(Progress(seat, f"waiting for {stage.awaited}"))
            if len(ready) == len(wanted):
                return [ready[seat] for seat in wanted]
            estate.aws.pause(began)


def _overdue(label: str, stage: _Stage, patience: float) -> BootError:
    detail = f" ({one_line(stage.detail)})" * bool(stage.detail)
    remedy = f"{_REMEDIES[stage.awaited]} If it is only slow, raise `instance_timeout`.".strip()
    return BootError(
        f"{label} was still waiting for {stage.awaited} after {format_duration(patience)}{detail}. "
        + remedy
    )


def _advance(estate: Estate, instance: Instance | None, identity: Path) -> Instance | _Stage:
    if instance is None:
        return _Stage("EC2 to list it")
    if instance.gone or instance.stopped:
        raise BootError(f"{instance.label} is {instance.fate}, before it had booted.")
    if instance.state != "running":
        return _Stage("EC2 to start it")
    if not address_of(instance, estate.settings):
        return _Stage("an address")
    if instance.booted:
        return instance
    to = destination_of(instance, estate.settings, identity)
    try:
        outcome = _own_key(instance, to)
    except HostKeyError as error:
        # sshd may start before cloud-init has put the keys in place.
        return _Stage("its host key", str(error))
    except LoginError as error:
        return _Stage("the login", str(error).partition(";")[0])
    except BootError:
        raise
    except UnavailableError as error:
        return _Stage("SSH", str(error))
    if isinstance(outcome, _Stage):
        return outcome
    return instances.pin(estate.aws, instance, outcome) or _Stage("EC2 to list it")


def _own_key(instance: Instance, to: Destination) -> str | _Stage:
    """Learn the key that the instance made, since others can read the one in its user data."""
    answers = _ask(to)
    if answers.get("@outcome") == "failed":
        raise BootError(f"{instance.label} could not be set up: {one_line(answers['@log'])}")
    if answers.get("@outcome") != "done":
        return _Stage("cloud-init", answers.get("@log", ""))
    if not answers.get("@docker"):
        return _Stage("Docker")
    if not (key := keys.checked(answers["@key"])):
        return _Stage("its host key", f"{HOST_KEY} holds none")
    connect(replace(to, pinned_keys=(key,))).close()
    return key


def _ask(to: Destination) -> dict[str, str]:
    # A new login each time, because only that learns of the user's new groups.
    with closing(connect(to)) as connection:
        try:
            channel = connection.open_session(timeout=CONNECT_TIMEOUT)
            channel.settimeout(2 * CONNECT_TIMEOUT)
            channel.exec_command(_QUESTIONS)
            text = channel.makefile("rb").read(1 << 16).decode(errors="replace")
        except BROKEN as error:
            raise UnavailableError(str(error) or "the connection was closed") from error
    answers = {line.partition(" ")[0]: line.partition(" ")[2].strip() for line in text.split("\n")}
    return answers if "@log" in answers else {}
