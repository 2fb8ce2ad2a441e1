"""What becomes of Compose's commands and options that readyup does not have under that name.

An entry applies only while the command has no option of its own with that spelling.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple


class Habit(NamedTuple):
    """One option of Compose. It is replaced by `words`, unless it has a `pointer`."""

    takes_value: bool = False
    # `{}` stands for the value.
    words: tuple[str, ...] = ()
    # What to do instead. The command is refused with this text.
    pointer: str = ""
    # The words for particular values, which beat the two fields above.
    by_value: Mapping[str, tuple[str, ...]] = {}


ALIASES = {"up": "deploy", "ps": "status"}

_CONTAINERS = "$(readyup ps -q SERVICE)"
COMMAND_POINTERS = {
    "attach": "`readyup logs -f SERVICE` follows its output, and `readyup exec SERVICE sh` gives "
    "a shell",
    "bridge": "`readyup config --manifests` prints the Kubernetes objects",
    "commit": f"use `docker commit {_CONTAINERS} IMAGE`",
    "convert": "`readyup config` prints the resolved file",
    "create": "`readyup deploy` creates and starts the containers, and `readyup plan` shows what "
    "it would do",
    "events": "`readyup status --watch --json` prints each change of a replica",
    "export": f"use `docker export {_CONTAINERS}`, or `readyup cp` for some files",
    "images": "`readyup history --json` lists each revision's images",
    "kill": "`readyup stop SERVICE` stops a service. To send a signal, use "
    f"`docker kill -s SIGNAL {_CONTAINERS}`",
    "pause": (
        "`readyup stop SERVICE` stops a service and keeps its containers. The daemon would treat a "
        "paused replica as hung"
    ),
    "port": "`readyup status SERVICE` shows its published ports",
    "publish": "use `docker compose publish`, which reads the same file",
    "push": "a deploy sends its images to the target. For a registry, use `docker compose push`, "
    "which reads the same file",
    "rm": (
        "`readyup down` removes the project, and `readyup scale SERVICE=0` removes one service's "
        "containers"
    ),
    "top": f"use `docker top {_CONTAINERS}`, or `readyup stats` for CPU and memory",
    "unpause": "`readyup start SERVICE` starts a stopped service. For a paused container, use "
    f"`docker unpause {_CONTAINERS}`",
    "volumes": "use `docker volume ls --filter label=readyup.project=NAME`",
    "wait": (
        "`readyup deploy` waits until jobs have finished and services are ready, and `readyup run "
        "SERVICE` returns a command's exit code"
    ),
}

_IMPLIED, _IMPLIED_VALUE = Habit(), Habit(takes_value=True)


def _becomes(*words: str) -> Habit:
    return Habit(any("{}" in word for word in words), words)


def _refused(pointer: str) -> Habit:
    return Habit(pointer=pointer)


def _format(usual: str) -> Habit:
    by_value = {"json": ("--json",), usual: ()}
    return Habit(True, pointer="use --json, and a tool such as jq", by_value=by_value)


def _table(entries: Mapping[str, Habit]) -> dict[str, Habit]:
    return {flag: habit for flags, habit in entries.items() for flag in flags.split()}


_GRACE = _refused("set `stop_grace_period` in the file")
_FILTER = _refused("use --json, and a tool such as jq")
_IN_FILE = _refused("set it in the file, or in a second one that you add with -f")
_FOLLOW = _refused("a deploy returns once everything is ready. Then use `readyup logs -f`")
_COMPOSE_CONFIG = _refused("use `docker compose config`, which reads the same file")
_COMPOSE_BUILD = _refused("use `docker compose build`, which reads the same file")

# Compose takes these before any command.
GLOBAL_HABITS = _table(
    {
        "--all-resources --compatibility": _IMPLIED,
        "--parallel --progress": _IMPLIED_VALUE,
        "--ansi": Habit(True, by_value={"never": ("--no-color",)}),
        "--no-ansi": _becomes("--no-color"),
        "--dry-run": _refused("`readyup plan` shows what a deploy would change"),
    }
)

_BY_COMMAND = {
    "deploy": {
        # A deploy always builds, waits, returns, and removes services no longer in the file.
        "-d --detach --wait --build --remove-orphans": _IMPLIED,
        "-y --yes --quiet-pull --quiet-build": _IMPLIED,
        "--progress": Habit(True, by_value={"json": ("--json",)}),
        "--wait-timeout": Habit(True, ("--timeout={}",), by_value={"0": ()}),
        "-t": _refused(
            "set `stop_grace_period` in the file, or limit the wait with --wait-timeout"
        ),
        "--no-deps": _refused(
            "`readyup deploy SERVICE` leaves dependencies alone unless they have changed or are "
            "down, and `readyup plan SERVICE` shows which"
        ),
        "--scale": _refused(
            "use `readyup scale SERVICE=N` after the deploy, or `scale:` in the file"
        ),
        "-w --watch": _refused("use `readyup watch`"),
        "--abort-on-container-exit --abort-on-container-failure --exit-code-from": _refused(
            "`readyup run SERVICE` returns a service's exit code, and `readyup test -- COMMAND` "
            "deploys, tests and removes"
        ),
        "--attach --attach-dependencies --no-attach --no-log-prefix --timestamps --menu": _FOLLOW,
        "--always-recreate-deps": _refused("name the dependencies too, with --force-recreate"),
        "--no-recreate": _refused(
            "`readyup start` starts the existing containers, and replaces nothing"
        ),
        "--no-start": _refused(
            "`readyup pull` and `readyup build` get the images, and start nothing"
        ),
        "-V --renew-anon-volumes": _refused("only `readyup down --volumes` deletes a volume"),
    },
    "down": {
        "--remove-orphans": _IMPLIED,
        "-t --timeout": _GRACE,
        "--rmi": _refused("`readyup prune` removes the images that no kept revision needs"),
    },
    "status": {
        "--format": _format("table"),
        "--no-trunc --orphans": _IMPLIED,
        "--filter --status": _FILTER,
    },
    "logs": {"--index": _becomes("--slot={}")},
    "exec": {
        "--interactive -t --tty": _IMPLIED,
        "--no-TTY": _becomes("-T"),
        "--index": _becomes("--slot={}"),
        "-d --detach": _refused("use `readyup run --detach`, or `sh -c 'COMMAND &'`"),
        "--privileged": _refused(f"use `docker exec --privileged {_CONTAINERS} COMMAND`"),
    },
    "run": {
        "--interactive -t --tty -q --quiet --quiet-build --quiet-pull": _IMPLIED,
        "--remove-orphans": _refused(
            "`readyup deploy` removes the services that are no longer in the file"
        ),
        "--cap-add --cap-drop --env-from-file -l --label": _IN_FILE,
    },
    "restart": {
        "--no-deps": _refused(
            "only dependents with `restart: true` under `depends_on` are restarted too"
        ),
        "-t": _GRACE,
    },
    "scale": {"--no-deps": _IMPLIED},
    "start": {"--wait": _IMPLIED, "--wait-timeout": _becomes("--timeout={}")},
    "build": {
        "--ssh": _refused("set it under `build` in the file"),
        "--with-dependencies": _refused("name the dependencies too"),
        "--builder --check -m --memory --print --provenance --push --sbom": _COMPOSE_BUILD,
    },
    "pull": {"--policy": _refused("`readyup deploy` pulls only what is missing")},
    "stats": {"--format": _format("table"), "--no-trunc -a --all": _IMPLIED},
    "cp": {
        "--all": _refused(
            "a copy goes into every replica. For a one-off container, use `docker cp`"
        )
    },
    "watch": {"--prune": _refused("`readyup prune` removes old images")},
    "config": {
        "--format": _format("yaml"),
        "-o --output": _refused("redirect the output with `>`"),
        "-q --quiet": _refused("`readyup config >/dev/null` only validates"),
        "--services --volumes --networks --images --profiles --models": _FILTER,
        "--environment --variables --hash --lock-image-digests --resolve-image-digests": (
            _COMPOSE_CONFIG
        ),
        "--no-consistency --no-env-resolution --no-interpolate": _COMPOSE_CONFIG,
        "--no-normalize --no-path-resolution": _COMPOSE_CONFIG,
    },
    "ls": {"-a --all": _IMPLIED, "--format": _format("table"), "-q --quiet --filter": _FILTER},
    "version": {"--format": _format("pretty")},
}


def habits_of(command: str) -> dict[str, Habit]:
    return GLOBAL_HABITS | _table(_BY_COMMAND.get(command, {}))
