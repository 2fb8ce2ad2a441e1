"""Reads, checks and makes certificates and keys, all as PEM text."""

from __future__ import annotations

import base64
import hashlib
import json
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes
from cryptography.hazmat.primitives.serialization import Encoding

from readyup.supervisor.util import clock

# OpenSSL refuses a shorter key at its usual security level.
_MIN_RSA_BITS = 2048


class UnusableError(ValueError):
    """A certificate or a key cannot be used. The text reads on from the name of its file."""


@dataclass(frozen=True)
class Certificate:
    """What a certificate is valid for. Times are in seconds since the epoch."""

    names: tuple[str, ...]
    starts: float
    expires: float

    @classmethod
    def from_pem(cls, pem: bytes) -> Certificate:
        return cls._of(_read_chain(pem)[0])

    @classmethod
    def from_der(cls, der: bytes) -> Certificate:
        return cls._of(x509.load_der_x509_certificate(der))

    @classmethod
    def _of(cls, certificate: x509.Certificate) -> Certificate:
        names = [
            name.lower()
            for it in certificate.extensions
            if isinstance(it.value, x509.SubjectAlternativeName)
            for name in it.value.get_values_for_type(x509.DNSName)
        ]
        starts, expires = certificate.not_valid_before_utc, certificate.not_valid_after_utc
        return cls(tuple(names), starts.timestamp(), expires.timestamp())

    @property
    def lifetime(self) -> float:
        return self.expires - self.starts

    @property
    def renews(self) -> float:
        """When it is due for renewal, which is with a third of its lifetime left."""
        return self.expires - self.lifetime / 3

    def covers(self, domain: str) -> bool:
        return domain in self.names or f"*.{domain.partition('.')[2]}" in self.names


def format_time(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M} UTC"


def _read_chain(pem: bytes) -> list[x509.Certificate]:
    try:
        chain = x509.load_pem_x509_certificates(pem)
        # They are parsed only on first use.
        _ = chain[0].extensions, chain[0].public_key()
    except (ValueError, UnsupportedAlgorithm, x509.DuplicateExtension, x509.InvalidVersion):
        raise UnusableError("contains no valid certificate in PEM format") from None
    return chain


def normalise_chain(pem: bytes) -> bytes:
    """Return only the certificates of a file, which may also hold a key or comments."""
    return b"".join(it.public_bytes(Encoding.PEM) for it in _read_chain(pem))


def read_key(pem: bytes) -> PrivateKeyTypes:
    try:
        key = serialization.load_pem_private_key(pem, None)
    except TypeError:
        raise UnusableError("is encrypted; remove its passphrase with `openssl pkey`") from None
    except (ValueError, UnsupportedAlgorithm):
        raise UnusableError("contains no valid private key in PEM format") from None
    if not isinstance(key, rsa.RSAPrivateKey | ec.EllipticCurvePrivateKey):
        raise UnusableError("is not an RSA or ECDSA key; browsers accept only those")
    if isinstance(key, rsa.RSAPrivateKey) and key.key_size < _MIN_RSA_BITS:
        raise UnusableError(f"has only {key.key_size} bits; use at least {_MIN_RSA_BITS}")
    return key


def key_pem(key: PrivateKeyTypes) -> bytes:
    pkcs8 = serialization.PrivateFormat.PKCS8
    return key.private_bytes(Encoding.PEM, pkcs8, serialization.NoEncryption())


def belong_together(chain: bytes, key: PrivateKeyTypes) -> bool:
    return _read_chain(chain)[0].public_key() == key.public_key()


def new_key() -> bytes:
    return key_pem(ec.generate_private_key(ec.SECP256R1()))


def thumbprint(account_key: bytes) -> str:
    """Return the JWK thumbprint (RFC 7638) of a key from `new_key`.

    The ACME library can do this too, but every deploy needs it, and few need that slow import.
    """
    key = read_key(account_key)
    assert isinstance(key, ec.EllipticCurvePrivateKey)
    point = key.public_key().public_numbers()
    x, y = (_base64url(it.to_bytes(32)) for it in (point.x, point.y))
    text = json.dumps({"crv": "P-256", "kty": "EC", "x": x, "y": y}, separators=(",", ":"))
    return _base64url(hashlib.sha256(text.encode()).digest())


def _base64url(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


def placeholder() -> bytes:
    """Return a self-signed certificate with its key, for the names that no project has."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.fromtimestamp(clock.now(), UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "unknown.invalid")])
    certificate = x509.CertificateBuilder(
        name, name, key.public_key(), x509.random_serial_number(), now, now + timedelta(days=3650)
    ).sign(key, hashes.SHA256())
    return certificate.public_bytes(Encoding.PEM) + key_pem(key)
