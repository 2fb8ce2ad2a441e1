"""A project's certificates and its account key, from its revision, its hosts and this machine.

This machine keeps a copy of what the authority issued, because hosts come and go: on EC2, `down`
destroys all of them.
"""

from __future__ import annotations

from collections.abc import Mapping

from readyup.supervisor.errors import LedgerError
from readyup.supervisor.model.domains import Domain, chain_content, domains_of, key_content
from readyup.supervisor.model.revision import Revision
from readyup.supervisor.routing import certificate_store as store
from readyup.supervisor.routing import certificates
from readyup.supervisor.routing.certificates import Certificate
from readyup.supervisor.state.storage import LocalStorage, state_directory
from readyup.supervisor.util import clock
from readyup.supervisor.util.log import ignoring


class Keyring:
    """Picks the certificate of each of a revision's domains."""

    def __init__(self, spec: Revision, on_hosts: Mapping[str, bytes]) -> None:
        self._spec, self._directory = spec, spec.settings.acme.directory
        self._copies = LocalStorage(state_directory() / "certificates")
        issued = [it.name for it in domains_of(spec) if not it.has_files]
        self._account_prefix = store.account_prefix(self._directory, spec.name)
        self._prefixes = (
            self._account_prefix,
            *(store.issued_prefix(self._directory, it) for it in issued),
        )
        self._files = {name: it for name, it in on_hosts.items() if name.startswith(self._prefixes)}
        with ignoring(LedgerError):
            for name in (it for it in self._copies.names() if it.startswith(self._prefixes)):
                if (content := self._copies.read(name)) and store.is_intact(name, content):
                    self._files[name] = content
        if issued and not store.last_with(self._account_prefix, self._files):
            key = certificates.new_key()
            self._files[store.file_name(self._account_prefix, key)] = key

    @property
    def account(self) -> dict[str, bytes]:
        """The file of the account's key, or nothing if the project has never needed one."""
        name = store.last_with(self._account_prefix, self._files)
        return {name: self._files[name]} if name else {}

    @property
    def thumbprint(self) -> str:
        return "".join(map(certificates.thumbprint, self.account.values()))

    def file_for(self, domain: Domain) -> tuple[str, bytes] | None:
        """Return the name and the content of the domain's certificate, unless that has expired."""
        if domain.has_files:
            keys = chain_content(domain.service), key_content(domain.service)
            content = "".join(self._spec.contents.get(it, "") for it in keys).encode()
            name = store.file_name("file-", content)
        else:
            prefix = store.issued_prefix(self._directory, domain.name)
            name = store.last_with(prefix, self._files) or ""
            content = self._files.get(name, b"")
        is_valid = content and Certificate.from_pem(content).expires > clock.now()
        return (name, content) if is_valid else None

    def certificate_for(self, domain: Domain) -> Certificate | None:
        file = self.file_for(domain)
        return Certificate.from_pem(file[1]) if file else None

    def add(self, domain: Domain, content: bytes) -> dict[str, bytes]:
        """Add a certificate that was just issued, and return its file."""
        expires = Certificate.from_pem(content).expires
        name = store.issued_name(self._directory, domain.name, expires, content)
        self._files[name] = content
        self.save_copies()
        return {name: content}

    def save_copies(self) -> None:
        """The hosts have the files too, so a machine that cannot store them is no failure."""
        with ignoring(LedgerError):
            present = {it for it in self._copies.names() if it.startswith(self._prefixes)}
            outdated = store.unneeded({*self._files, *present}, ())
            for name in self._files.keys() - present - set(outdated):
                self._copies.write(name, self._files[name])
            for name in present.intersection(outdated):
                self._copies.delete(name)
