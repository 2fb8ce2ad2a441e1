"""The checks that `readyup doctor` makes of a host."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from readyup.providers.ssh.hosts.host import Host
from readyup.supervisor.backend.containers import Finding
from readyup.supervisor.model.spec import Spec


def examine_host(host: Host, spec: Spec | None) -> Iterator[Finding]:
    # Images come from the operator's engine, so one that a host lacks is no problem of the host's.
    for finding in host.engine.examine(spec and _without_images(spec)):
        subject = (
            finding.subject if finding.subject == "engine" else f"{finding.subject} on {host.name}"
        )
        yield replace(finding, subject=subject)
    tools = "for it in flock timeout base64 tar; do command -v $it >/dev/null || echo $it; done"
    if absent := host.shell.must(tools).split():
        text = f"it lacks {', '.join(absent)}"
        yield Finding(host.name, "problem", text, "Install coreutils, util-linux and tar there.")


def _without_images(spec: Spec) -> Spec:
    services = {
        name: replace(
            it, config={k: v for k, v in it.config.items() if k not in ("image", "build")}
        )
        for name, it in spec.services.items()
    }
    return replace(spec, services=services)
