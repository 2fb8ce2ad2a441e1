"""Generates and parses SSH keys in OpenSSH's formats."""

from __future__ import annotations

from pathlib import Path
from typing import Any, NamedTuple

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519

from readyup.supervisor.errors import ConfigError
from readyup.supervisor.util.log import ignoring

_KEY_ERRORS = (OSError, ValueError, TypeError, UnsupportedAlgorithm)


class KeyPair(NamedTuple):
    """An SSH key pair, as text."""

    private: str
    # In the form `TYPE BASE64`, with no comment.
    public: str


def new_login_key() -> KeyPair:
    return _to_key_pair(ed25519.Ed25519PrivateKey.generate())


def new_boot_key() -> KeyPair:
    """Generate the host key that identifies an instance during its first boot.

    It is ECDSA, so that sshd can offer the instance's own Ed25519 key as well.
    """
    return _to_key_pair(ec.generate_private_key(ec.SECP256R1()))


def derive_public_key(private: bytes) -> str:
    openssh = b"OPENSSH PRIVATE KEY" in private
    load = serialization.load_ssh_private_key if openssh else serialization.load_pem_private_key
    return _format_public_key(load(private, None).public_key())


def parse_public_key(line: str) -> str | None:
    """Return a public key without its comment, or None if the text is not a public key."""
    with ignoring(*_KEY_ERRORS):
        return _format_public_key(serialization.load_ssh_public_key(line.encode()))
    return None


def public_key_of(identity: Path) -> str:
    """Return the public key for a private key file.

    If the private key cannot be read, as with a passphrase, the `.pub` file next to it is used.
    """
    with ignoring(*_KEY_ERRORS):
        return derive_public_key(identity.read_bytes())
    with ignoring(*_KEY_ERRORS):
        if line := parse_public_key(Path(f"{identity}.pub").read_text()):
            return line
    raise ConfigError(
        f"`identity`: {identity} is not a readable private key, and {identity}.pub is not a "
        "readable public key. Fix the path, or remove `identity` to have readyup generate a key."
    )


def _to_key_pair(key: ed25519.Ed25519PrivateKey | ec.EllipticCurvePrivateKey) -> KeyPair:
    private = key.private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.OpenSSH,
        serialization.NoEncryption(),
    )
    return KeyPair(private.decode(), _format_public_key(key.public_key()))


def _format_public_key(key: Any) -> str:
    formats = serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH
    return str(key.public_bytes(*formats), "ascii")
