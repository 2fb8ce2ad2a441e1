"""Generates a systemd unit that runs the daemon with the current user, engine and ledger."""

from __future__ import annotations

import os
import pwd
import re
import sys

from readyup.project import Project
from readyup.supervisor.state.storage import state_directory

_INHERITED_VARIABLES = (
    "DOCKER_HOST",
    "DOCKER_CONTEXT",
    "DOCKER_CONFIG",
    "DOCKER_CERT_PATH",
    "DOCKER_TLS_VERIFY",
    "READYUP_PROBE_ROUTE",
    "SSH_AUTH_SOCK",
    "AWS_PROFILE",
    "KUBECONFIG",
)


def unit(project: Project, flags: list[str]) -> str:
    name = project.name
    variables = {key: os.environ[key] for key in _INHERITED_VARIABLES if os.environ.get(key)}
    variables["READYUP_STATE_DIR"] = os.path.abspath(state_directory())
    command = [*_program(), "daemon", "-p", name, *_target_flags(project), *flags]
    # systemd expands variables in the arguments, but not in the program's path.
    words = [command[0], *(word.replace("$", "$$") for word in command[1:])]
    environment = "".join(f"Environment={_quoted(f'{k}={v}')}\n" for k, v in variables.items())
    return f"""\
# Save as /etc/systemd/system/readyup-{name}.service, then run
#   systemctl daemon-reload && systemctl enable --now readyup-{name}
[Unit]
Description=readyup daemon for {name}
After=network-online.target docker.service
Wants=network-online.target
StartLimitIntervalSec=0

[Service]
Type=exec
User={_user()}
{environment}ExecStart={" ".join(map(_quoted, words))}
Restart=always
RestartSec=2
NoNewPrivileges=yes

[Install]
WantedBy=multi-user.target
"""


def _target_flags(project: Project) -> list[str]:
    if (target := project.target) is None:
        return []
    identity = target.settings.get("identity")
    return [*target.flags, *(["-i", identity] if identity else [])]


def _program() -> list[str]:
    script = os.path.abspath(sys.argv[0])
    installed = os.path.basename(script) == "readyup" and os.access(script, os.X_OK)
    return [script] if installed else [sys.executable, "-m", "readyup.cli"]


def _user() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return str(os.getuid())


def _quoted(word: str) -> str:
    word = word.replace("%", "%%")
    if re.fullmatch(r"[\w@%+=:,./-]+", word):
        return word
    return '"' + re.sub(r'[\x00-\x1f"\\]', lambda match: f"\\x{ord(match[0]):02x}", word) + '"'
