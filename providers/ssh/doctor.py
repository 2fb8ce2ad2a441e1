"""The checks that `readyup doctor` runs on an SSH host."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from readyup.providers.ssh.hosts.host import Host
from readyup.providers.ssh.hosts.software import read_software
from readyup.supervisor.backend.doctor import Finding
from readyup.supervisor.model.revision import Revision


def check_host(host: Host, spec: Revision | None) -> Iterator[Finding]:
    # Images are not checked, because the operator's engine sends any that a host lacks.
    for finding in host.engine.run_checks(spec, images=False):
        subject = (
            finding.subject if finding.subject == "engine" else f"{finding.subject} on {host.name}"
        )
        yield replace(finding, subject=subject)
    software = read_software(host.shell)
    if absent := software.missing_tools:
        text = f"it is missing {', '.join(absent)}"
        yield Finding(host.name, "problem", text, "`readyup setup` installs them.")
    if software.is_disabled_at_boot and software.uses_system_engine:
        text = "Docker does not start at boot, so a reboot would leave the project down"
        yield Finding(host.name, "warning", text, "`readyup setup` enables it.")
