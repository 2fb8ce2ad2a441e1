"""Tests the supervisor's client for the store."""

import socket
import threading

import pytest

from readyup.supervisor.errors import UnavailableError
from readyup.supervisor.store.client import StoreClient


def test_another_program_at_the_stores_address_counts_as_an_unavailable_store():
    def answer():
        connection, _ = server.accept()
        with connection:
            connection.sendall(b"HTTP/1.0 400 Bad Request\r\n\r\n")
            connection.recv(1024)

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=answer, daemon=True).start()
        with pytest.raises(UnavailableError, match="Bad Request"):
            StoreClient(None).ping(url=f"redis://127.0.0.1:{server.getsockname()[1]}")
