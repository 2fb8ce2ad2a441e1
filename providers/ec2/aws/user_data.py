"""What cloud-init does at an instance's first boot."""

from __future__ import annotations

import math
import shlex
from collections.abc import Sequence

import yaml

from readyup.providers.ec2.aws.keys import Pair
from readyup.supervisor.errors import ConfigError

# One word once the script has ended: `done` or `failed`.
OUTCOME = "/etc/readyup/outcome"
LOG = "/etc/readyup/boot.log"
# Made on the instance, so its private half is never in the user data.
HOST_KEY = "/etc/ssh/ssh_host_ed25519_key.pub"
_SCRIPT = "/etc/readyup/boot.sh"
_LARGEST = 16 * 1024

_BEGIN = f"""\
exec >{LOG} 2>&1
trap '[ -e {OUTCOME} ] || echo failed >{OUTCOME}' EXIT
set -e
"""
# It comes first, so that an instance whose boot fails still ends. A date outlasts a reboot.
_END_AFTER = """\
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
_SET_UP = """\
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


def user_data(user: str, authorized: Sequence[str], boot_key: Pair, ttl: float | None) -> str:
    script = _BEGIN
    if ttl is not None:
        script += _END_AFTER.format(seconds=math.ceil(ttl))
    script += _SET_UP.format(user=shlex.quote(user), outcome=OUTCOME)
    account = {
        "name": user,
        "groups": "docker",
        "shell": "/bin/bash",
        # Whoever may use Docker is root already.
        "sudo": "ALL=(ALL) NOPASSWD:ALL",
        "ssh_authorized_keys": list(authorized),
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
    text = "#cloud-config\n" + yaml.safe_dump(config, sort_keys=False, width=_LARGEST)
    if len(text.encode()) > _LARGEST:
        raise ConfigError("The user data exceeds EC2's 16 KiB; use a shorter key as `identity`.")
    return text
