"""SSH keys, as OpenSSH writes them."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519

from readyup.supervisor.errors import ConfigError

_UNREADABLE = (OSError, ValueError, TypeError, UnsupportedAlgorithm)


class Pair(NamedTuple):
    private: str
    # `TYPE BASE64`
    public: str


def new_login_key() -> Pair:
    return _pair(ed25519.Ed25519PrivateKey.generate())


def new_boot_key() -> Pair:
    """It is ECDSA, so that sshd can offer the instance's own Ed25519 key beside it."""
    return _pair(ec.generate_private_key(ec.SECP256R1()))


def public_half(private: bytes) -> str:
    openssh = b"OPENSSH PRIVATE KEY" in private
    load = serialization.load_ssh_private_key if openssh else serialization.load_pem_private_key
    return _line(load(private, None).public_key())


def checked(line: str) -> str | None:
    """Return a public key without its comment, or None if the text is no such key."""
    with suppress(*_UNREADABLE):
        return _line(serialization.load_ssh_public_key(line.encode()))
    return None


def public_key_of(identity: Path) -> str:
    """A key with a passphrase is known by the file beside it."""
    with suppress(*_UNREADABLE):
        return public_half(identity.read_bytes())
    with suppress(*_UNREADABLE):
        if line := checked(Path(f"{identity}.pub").read_text()):
            return line
    raise ConfigError(
        f"`identity`: {identity} is not a readable private key, and {identity}.pub is no public "
        "one. Mend the path, or remove `identity` to have a key made."
    )


def _pair(key: ed25519.Ed25519PrivateKey | ec.EllipticCurvePrivateKey) -> Pair:
    private = key.private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.OpenSSH,
        serialization.NoEncryption(),
    )
    return Pair(private.decode(), _line(key.public_key()))


def _line(key: Any) -> str:
    formats = serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH
    return str(key.public_bytes(*formats), "ascii")
