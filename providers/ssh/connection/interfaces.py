"""Finds the address of one of this machine's network interfaces, for `BindInterface`."""

from __future__ import annotations

import ctypes
import ipaddress
import os
import socket
import sys
from collections.abc import Iterator

_IS_UP = 1
# Where the address is in a `struct sockaddr` of each family.
_ADDRESS_BYTES = {socket.AF_INET: slice(4, 8), socket.AF_INET6: slice(8, 24)}


class _Entry(ctypes.Structure):
    """The start of `struct ifaddrs`, which is the same on Linux and macOS."""

    _fields_ = (
        ("next", ctypes.c_void_p),
        ("name", ctypes.c_char_p),
        ("flags", ctypes.c_uint),
        ("address", ctypes.POINTER(ctypes.c_ubyte)),
    )


def interface_address(name: str, family: socket.AddressFamily) -> str:
    """Return the address that ssh would use: a local one only if there is no other.

    Raises `OSError`.
    """
    found = map(ipaddress.ip_address, _addresses(name, family))
    best = min(found, key=lambda it: it.is_loopback or it.is_link_local, default=None)
    if best is None:
        version = 6 if family == socket.AF_INET6 else 4
        raise OSError(f"its BindInterface {name} is not up, or has no IPv{version} address")
    return f"{best}%{name}" if best.version == 6 and best.is_link_local else str(best)


def _addresses(name: str, family: socket.AddressFamily) -> Iterator[bytes]:
    libc, first = ctypes.CDLL(None, use_errno=True), ctypes.c_void_p()
    if libc.getifaddrs(ctypes.byref(first)):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    try:
        position = first.value
        while position:
            entry = _Entry.from_address(position)
            if entry.name == os.fsencode(name) and entry.flags & _IS_UP and entry.address:
                # Other systems have a length in the first byte, and the family in the second.
                start = bytes(entry.address[0 if sys.platform == "linux" else 1 : 2])
                if int.from_bytes(start, sys.byteorder) == family:
                    yield bytes(entry.address[_ADDRESS_BYTES[family]])
            position = entry.next
    finally:
        libc.freeifaddrs(first)
