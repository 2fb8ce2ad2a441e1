"""The checks that `readyup doctor` runs on an SSH host."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from readyup.providers.ssh.hosts.host import Host
from readyup.supervisor.backend.doctor import Finding
from readyup.supervisor.model.revision import Revision


def check_host(host: Host, spec: Revision | None) -> Iterator[Finding]:
    # Images are not checked, because the operator's engine sends any that a host lacks.
    for finding in host.engine.run_checks(spec and _without_images(spec)):
        subject = (
            finding.subject if finding.subject == "engine" else f"{finding.subject} on {host.name}"
        )
        yield replace(finding, subject=subject)
    tools = "for it in flock timeout base64 tar; do command -v $it >/dev/null || echo $it; done"
    if absent := host.shell.check_output(tools).split():
        text = f"it lacks {', '.join(absent)}"
        yield Finding(host.name, "problem", text, "Install coreutils, util-linux and tar there.")


def _without_images(spec: Revision) -> Revision:
    services = {
        name: replace(
            it, config={k: v for k, v in it.config.items() if k not in ("image", "build")}
        )
        for name, it in spec.services.items()
    }
    return replace(spec, services=services)
