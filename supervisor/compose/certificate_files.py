"""Reads and checks the files that `certificate`, `key` and `acme.ca` name.

Their text goes into the spec, so that a rollback and the daemon need none of the operator's files.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TypeVar

from readyup.supervisor.compose.document import Document
from readyup.supervisor.errors import ConfigError
from readyup.supervisor.model.domains import AUTHORITY_ROOTS, chain_content, key_content
from readyup.supervisor.model.settings import ProxySettings
from readyup.supervisor.model.spec import Spec
from readyup.supervisor.util import clock
from readyup.supervisor.util.text import listed, one_line

T = TypeVar("T")

_MAX_FILE_BYTES = 1 << 20


def with_certificate_files(spec: Spec, document: Document) -> Spec:
    """Return the spec with the files' text. Raise `ConfigError` with every problem."""
    proxies = {
        it.name: proxy
        for it in spec.services.values()
        if (proxy := it.settings.proxy) and proxy.certificate
    }
    if not (proxies or spec.settings.acme.ca):
        return spec
    reader = _Reader(document)
    if spec.settings.acme.ca:
        reader.read_roots(spec.settings.acme.ca)
    for name, proxy in proxies.items():
        reader.read_pair(name, proxy)
    if reader.problems:
        raise ConfigError("\n".join(reader.problems))
    return replace(spec, contents=spec.contents | reader.contents)


class _Reader:
    """Collects the text of the files, and what is wrong with them."""

    def __init__(self, document: Document) -> None:
        # Imported here, because most projects have no such files.
        from readyup.supervisor.routing import certificates

        self._document, self._certificates = document, certificates
        self.contents: dict[str, str] = {}
        self.problems: list[str] = []

    def read_roots(self, file: str) -> None:
        if roots := self._read(
            ("x-readyup", "acme", "ca"), file, self._certificates.normalise_chain
        ):
            self.contents[AUTHORITY_ROOTS] = roots.decode()

    def read_pair(self, service: str, proxy: ProxySettings) -> None:
        certificates, path = self._certificates, ("services", service, "x-readyup", "proxy")
        chain_file, key_file = proxy.certificate or "", proxy.key or ""
        chain = self._read((*path, "certificate"), chain_file, certificates.normalise_chain)
        key = self._read((*path, "key"), key_file, certificates.read_key)
        for text in self._chain_problems(chain, proxy) if chain else ():
            self._report((*path, "certificate"), chain_file, text)
        if not (chain and key):
            return
        if not certificates.belong_together(chain, key):
            text = f"does not match the first certificate in {chain_file}"
            self._report((*path, "key"), key_file, text)
        self.contents[chain_content(service)] = chain.decode()
        self.contents[key_content(service)] = certificates.key_pem(key).decode()

    def _chain_problems(self, chain: bytes, proxy: ProxySettings) -> Iterator[str]:
        certificate = self._certificates.Certificate.from_pem(chain)
        if uncovered := [it for it in proxy.domains if not certificate.covers(it)]:
            names = listed(certificate.names) or "no domain, because it has no subjectAltName"
            yield f"is not valid for {listed(uncovered)}; it is for {names}"
        if certificate.expires <= clock.now():
            yield f"expired on {self._certificates.format_time(certificate.expires)}"
        elif certificate.starts > clock.now():
            yield f"is not valid until {self._certificates.format_time(certificate.starts)}"

    def _read(self, path: tuple[str, ...], file: str, parse: Callable[[bytes], T]) -> T | None:
        where = os.path.join(self._document.directory, os.path.expanduser(file))
        try:
            if not os.path.isfile(where):
                raise self._certificates.UnusableError("is not a file")
            with open(where, "rb") as opened:
                if len(content := opened.read(_MAX_FILE_BYTES + 1)) > _MAX_FILE_BYTES:
                    raise self._certificates.UnusableError("is larger than 1 MiB")
            return parse(content)
        except OSError as error:
            self._report(path, file, f"cannot be read: {error.strerror}")
        except self._certificates.UnusableError as error:
            self._report(path, file, str(error))
        return None

    def _report(self, path: tuple[str, ...], file: str, text: str) -> None:
        # The user may have pasted the key itself in place of its path.
        shown = "the value, which must be a path," if "-----BEGIN" in file else file
        problem = one_line(f"{shown} {text}")
        self.problems.append(f"{self._document.locate(*path)}: {'.'.join(path)}: {problem}")
