"""Works out which host of a project each connection leads to, whatever address was typed.

Each host stores the name that the project knows it by. That name is in the placement, so it lasts.
"""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from readyup.supervisor.errors import ConfigError


@dataclass(frozen=True)
class HostList:
    """The list of a project's hosts, as one of them stores it."""

    hosts: Sequence[str]
    forgotten: Sequence[str]
    # The name of the host that stores it. Format 1 of the ledger has none.
    own: str = ""
    # How each host was last reached, where that is not its name.
    addresses: Mapping[str, str] = field(default_factory=dict)
    # The path of the engine's socket on that host.
    socket: str = ""

    @classmethod
    def decode(cls, raw: bytes | None) -> HostList | None:
        try:
            data = json.loads(raw or b"")
            hosts, forgotten = [*map(str, data["hosts"])], [*map(str, data["forgotten"])]
            return cls(hosts, forgotten, str(data.get("self", "")), dict(data.get("addresses", {})))
        except (ValueError, LookupError, TypeError):
            return None

    def encode(self) -> bytes:
        data = {"hosts": self.hosts, "forgotten": self.forgotten, "self": self.own}
        return json.dumps(data | {"addresses": self.addresses, "socket": self.socket}).encode()


@dataclass(frozen=True)
class Contact:
    """What one connection has shown."""

    # As it was typed or looked up.
    address: str
    # What it is called so far.
    name: str
    # The same for two connections to one machine. Empty if it does not answer.
    machine: str = ""
    stored: HostList | None = None


def name_hosts(contacts: Sequence[Contact]) -> list[str | None]:
    """Return the name for each contact, or None for a second way to a host."""
    by_address = {
        address: name
        for contact in contacts
        for name, address in (contact.stored.addresses if contact.stored else {}).items()
    }
    first = {it.machine: index for index, it in reversed(list(enumerate(contacts))) if it.machine}
    claims: dict[int, str] = {}
    for index, contact in enumerate(contacts):
        if claim := _claim(contact, contacts):
            claims.setdefault(first.get(contact.machine, index), claim)
    _refuse_copies(contacts, claims)
    listed = {name for it in contacts if it.stored for name in it.stored.hosts}
    names: list[str | None] = []
    for index, contact in enumerate(contacts):
        # One that stores no name takes that by which the other hosts know it.
        usual = next((it.name for it in _twins(contact, contacts) if it.name in listed), None)
        usual = usual or by_address.get(contact.address, contact.name)
        taken = {*claims.values(), *names}
        if index in claims:
            names.append(claims[index])
        elif first.get(contact.machine, index) != index or (usual in taken and not contact.machine):
            names.append(None)
        else:
            # A new machine may have been given the address that another still has as its name.
            numbered = (f"{contact.address}#{number}" for number in range(2, len(taken) + 3))
            names.append(next(it for it in (usual, *numbered) if it not in taken))
    return names


def _twins(contact: Contact, contacts: Sequence[Contact]) -> list[Contact]:
    """The contacts that lead to the same machine, itself first."""
    return [contact, *(it for it in contacts if it.machine and it.machine == contact.machine)]


def _claim(contact: Contact, contacts: Sequence[Contact]) -> str:
    stored = contact.stored
    if stored is None or stored.own:
        return stored.own if stored else ""
    # A list with no name of its own is of one of the hosts in it: the one that is no other machine.
    if named := [it.name for it in _twins(contact, contacts) if it.name in stored.hosts]:
        return named[0]
    others = {it.stored.own or it.name if it.stored else it.name for it in contacts if it.machine}
    candidates = set(stored.hosts) - others
    return candidates.pop() if len(candidates) == 1 else ""


def _refuse_copies(contacts: Sequence[Contact], claims: Mapping[int, str]) -> None:
    claimants: dict[str, str] = {}
    for index, name in claims.items():
        address = contacts[index].address
        if (other := claimants.setdefault(name, address)) != address:
            raise ConfigError(
                f"{other} and {address} are two machines that both have the files of the host "
                f"{name}, so one disk is a copy of the other. Nothing was touched. List only one "
                "of them, or remove the project's containers and its folder from the copy."
            )
