"""Checks that the security group lets in the traffic of `domains`.

Like a service's `ports`, its `domains` open nothing: only the target's `ingress` does.
"""

from __future__ import annotations

from readyup.providers.ec2.settings import Settings
from readyup.supervisor.errors import NOTHING_TOUCHED, ConfigError
from readyup.supervisor.model.domains import HTTP_PORT, HTTPS_PORT, domains_of
from readyup.supervisor.model.settings import AcmeSettings
from readyup.supervisor.model.spec import Spec

_EVERYONE = "0.0.0.0/0"


def require_domain_ports(settings: Settings, spec: Spec) -> None:
    """Raise `ConfigError` if the domains could not work. The user's own groups are not checked."""
    if settings.security_groups or not (domains := domains_of(spec)):
        return
    rules = [it for it in settings.ingress if it.get("protocol", "tcp") == "tcp"]
    for_challenges = [it for it in rules if it["port"] == HTTP_PORT]
    # Let's Encrypt does not say which addresses it connects from.
    if spec.settings.acme.directory == AcmeSettings({}).directory:
        for_challenges = [it for it in for_challenges if _EVERYONE in it.get("from", ())]
    missing = {
        HTTP_PORT: not for_challenges and not all(it.has_files for it in domains),
        HTTPS_PORT: not any(it["port"] == HTTPS_PORT for it in rules),
    }
    if entries := [f"{{port: {port}, from: {_EVERYONE}}}" for port in missing if missing[port]]:
        raise ConfigError(
            f"The security group would block the traffic for {domains[0].name}. Add "
            f"{' and '.join(entries)} to the target's `ingress`. {NOTHING_TOUCHED}"
        )
