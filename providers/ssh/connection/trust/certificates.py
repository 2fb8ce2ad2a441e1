"""Checks a host certificate whose authority is trusted."""

from __future__ import annotations

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import (
    SSHCertificate,
    SSHCertificateType,
    load_ssh_public_identity,
)

from readyup.providers.ssh.connection.config.syntax import matches, select_algorithms
from readyup.providers.ssh.connection.public_keys import SIGNATURE_ALGORITHMS, PublicKey


def certificate_problem(key: PublicKey, host: str, ca_algorithms: str, now: float) -> str | None:
    """Return why the certificate does not identify `host`, or None if it does."""
    try:
        certificate = load_ssh_public_identity(key.line.encode())
        if not isinstance(certificate, SSHCertificate):
            return "is not a certificate"
        certificate.verify_cert_signature()
    except InvalidSignature:
        return "has an invalid signature"
    except (ValueError, UnsupportedAlgorithm) as error:
        return f"cannot be read ({error})"
    allowed = select_algorithms(
        ca_algorithms, SIGNATURE_ALGORITHMS, (*SIGNATURE_ALGORITHMS, "ssh-rsa")
    )
    principals = [it.decode(errors="replace") for it in certificate.valid_principals]
    checks = [
        (
            key.signature_algorithm in allowed,
            f"is signed with {key.signature_algorithm}, which CASignatureAlgorithms does not allow",
        ),
        (certificate.type is SSHCertificateType.HOST, "is a user certificate"),
        (certificate.valid_after <= now, "is not valid yet"),
        (now < certificate.valid_before, "has expired"),
        (any(matches(host, it) for it in principals), f"does not list {host} as a principal"),
        (not certificate.critical_options, "has critical options"),
    ]
    return next((problem for holds, problem in checks if not holds), None)
