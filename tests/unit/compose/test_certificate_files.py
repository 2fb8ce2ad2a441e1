"""The files of `certificate`, `key` and `acme.ca` are checked, and become part of the spec."""

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ed25519, rsa

from readyup.isolation.rewrite import isolated
from readyup.supervisor.compose.certificate_files import with_certificate_files
from readyup.supervisor.compose.to_spec import spec_of
from readyup.supervisor.errors import ConfigError
from readyup.supervisor.model.domains import chain_content, domains_of, key_content
from readyup.supervisor.model.secrets import secrets_of
from support.authority import DAY, self_signed

PROXY = "x-readyup: {proxy: {domains: [a.shop.test], certificate: site.crt, key: site.key}}"
CERTIFICATE, KEY = self_signed("*.shop.test")


def pem(key, encryption=None):
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    return key.private_bytes(*form, encryption or serialization.NoEncryption())


def read(folder, certificate, key, **options):
    folder.service("expose: [8000]", PROXY).write(certificate, "site.crt").write(key, "site.key")
    document = folder.read(**options)
    return with_certificate_files(spec_of(document), document)


def test_the_files_are_found_beside_the_compose_file_and_the_key_is_a_secret(folder):
    (folder.path / "sub").mkdir()
    both = b"a comment\r\n" + KEY + CERTIFICATE.replace(b"\n", b"\r\n")
    spec = read(folder, both, both, cwd="sub")
    assert spec.contents == {
        chain_content("api"): CERTIFICATE.decode(),
        key_content("api"): KEY.decode(),
    }
    assert KEY.decode() in secrets_of(spec)


@pytest.mark.parametrize(
    ("pair", "problem"),
    [
        (lambda: (KEY, KEY), "certificate: site.crt contains no valid certificate"),
        (lambda: (b"", KEY), "certificate: site.crt contains no valid certificate"),
        (lambda: (CERTIFICATE, CERTIFICATE), "key: site.key contains no valid private key"),
        (lambda: (CERTIFICATE, self_signed()[1]), "does not match the first certificate"),
        (lambda: self_signed("shop.test"), "is not valid for a.shop.test; it is for shop.test"),
        (lambda: self_signed("*.test"), "is not valid for a.shop.test"),
        (lambda: self_signed(), "has no subjectAltName"),
        (lambda: self_signed("a.shop.test", starts=-2 * DAY, expires=-DAY), "expired on 20"),
        (lambda: self_signed("a.shop.test", starts=DAY), "is not valid until 20"),
        (lambda: (CERTIFICATE, pem(rsa.generate_private_key(65537, 1024))), "only 1024 bits"),
        (lambda: (CERTIFICATE, pem(ed25519.Ed25519PrivateKey.generate())), "not an RSA or ECDSA"),
        (lambda: (CERTIFICATE + bytes(1 << 20), KEY), "is larger than 1 MiB"),
    ],
)
def test_a_file_that_would_not_work_is_refused_with_its_line(folder, pair, problem):
    with pytest.raises(ConfigError, match=r"^compose\.yaml:5: services\.api\.x-readyup") as caught:
        read(folder, *pair())
    assert problem in str(caught.value)


def test_an_encrypted_key_is_refused(folder):
    key = serialization.load_pem_private_key(KEY, None)
    with pytest.raises(ConfigError, match=r"site\.key is encrypted"):
        read(folder, CERTIFICATE, pem(key, serialization.BestAvailableEncryption(b"word")))


def test_missing_files_are_all_named_and_a_pasted_key_is_not_shown(folder):
    proxy = {"domains": "a.test", "certificate": "none.crt", "key": KEY.decode()}
    folder.write(
        "x-readyup: {acme: {ca: roots.pem}}\n"
        f"services: {{api: {{image: api, expose: [80], x-readyup: {{proxy: {proxy}}}}}}}"
    )
    document = folder.read()
    with pytest.raises(ConfigError) as caught:
        with_certificate_files(spec_of(document), document)
    roots, certificate, key = str(caught.value).splitlines()
    assert roots.endswith("x-readyup.acme.ca: roots.pem is not a file")
    assert certificate.endswith("none.crt is not a file")
    assert key.endswith("key: the value, which must be a path, is not a file")


def test_an_isolated_copy_keeps_its_proxy_and_has_no_domains(folder):
    spec = spec_of(folder.service("expose: [8000]", PROXY).read())
    copy = isolated(spec, None)
    assert [it.name for it in domains_of(spec)] == ["a.shop.test"]
    assert domains_of(copy) == []
    assert copy.services["api"].settings.proxy is not None
