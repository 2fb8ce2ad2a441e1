"""Builds the user data, which tells cloud-init how to set up an instance at its first boot."""

from __future__ import annotations

import math
import shlex
from collections.abc import Sequence

import yaml

from readyup.providers.ec2.aws.keys import KeyPair
from readyup.supervisor.errors import ConfigError

# Holds `done` or `failed` once the boot script has ended.
OUTCOME_PATH = "/etc/readyup/outcome"
LOG_PATH = "/etc/readyup/boot.log"
# Generated on the instance, so its private key is never in the user data.
HOST_KEY_PATH = "/etc/ssh/ssh_host_ed25519_key.pub"
_SCRIPT = "/etc/readyup/boot.sh"
_MAX_BYTES = 16 * 1024

_SCRIPT_HEADER = f"""\
exec >{LOG_PATH} 2>&1
trap '[ -e {OUTCOME_PATH} ] || echo failed >{OUTCOME_PATH}' EXIT
set -e
"""
# Runs before the setup, so that the `ttl` also applies to an instance whose boot fails. The timer
# has an absolute date, so a reboot does not reset it.
_TTL_TIMER = """\
cat >/etc/systemd/system/readyup-ttl.service <<UNIT
[Service]
Type=oneshot
ExecStart=/bin/systemctl poweroff
UNIT
cat >/etc/systemd/system/readyup-ttl.timer <<UNIT
[Timer]
OnCalendar=$(date -u -d '+{seconds} seconds' '+%Y-%m-%d %H:%M:%S UTC')
Persistent=true
[Install]
WantedBy=timers.target
UNIT
systemctl daemon-reload
systemctl enable --now readyup-ttl.timer
"""
_INSTALL_DOCKER = """\
ssh-keygen -A
systemctl try-restart sshd.service || systemctl try-restart ssh.service
install_docker() {{
    if command -v dnf >/dev/null; then dnf install -y docker
    elif command -v yum >/dev/null; then yum install -y docker
    else apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y docker.io
    fi
}}
# At first boot another program often holds the package manager's lock.
for attempt in 1 2 3 4 5; do
    if command -v dockerd >/dev/null || install_docker; then break; fi
    [ "$attempt" != 5 ] || exit 1
    sleep 5
done
usermod -aG docker {user}
systemctl enable --now docker.service
echo done >{outcome}
"""


def user_data(
    user: str, authorized_keys: Sequence[str], boot_key: KeyPair, ttl: float | None
) -> str:
    script = _SCRIPT_HEADER
    if ttl is not None:
        script += _TTL_TIMER.format(seconds=math.ceil(ttl))
    script += _INSTALL_DOCKER.format(user=shlex.quote(user), outcome=OUTCOME_PATH)
    account = {
        "name": user,
        "groups": "docker",
        "shell": "/bin/bash",
        # Access to Docker already amounts to root access.
        "sudo": "ALL=(ALL) NOPASSWD:ALL",
        "ssh_authorized_keys": list(authorized_keys),
    }
    config = {
        "groups": ["docker"],
        "users": [account],
        "ssh_pwauth": False,
        "ssh_deletekeys": True,
        "ssh_keys": {"ecdsa_private": boot_key.private, "ecdsa_public": boot_key.public},
        "write_files": [{"path": _SCRIPT, "permissions": "0644", "content": script}],
        "runcmd": [["sh", _SCRIPT]],
    }
    text = "#cloud-config\n" + yaml.safe_dump(config, sort_keys=False, width=_MAX_BYTES)
    if len(text.encode()) > _MAX_BYTES:
        raise ConfigError("The user data exceeds EC2's 16 KiB; use a shorter key as `identity`.")
    return text
