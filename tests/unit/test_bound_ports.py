"""Tests the reading of a host's socket tables."""

from types import SimpleNamespace

from readyup.providers.ssh.hosts.ports import bound_ports

TABLES = """\
  sl  local_address rem_address   st tx_queue rx_queue
   0: 00000000:0016 00000000:0000 0A 00000000:00000000
   1: 0100007F:1538 00000000:0000 0A 00000000:00000000
   2: 0500000A:18EB 00000000:0000 0A 00000000:00000000
   3: 0500000A:9C40 0600000A:0050 01 00000000:00000000
   0: 00000000000000000000000000000000:0050 00000000000000000000000000000000:0000 0A 00000000:0
--- udp
  sl  local_address rem_address   st tx_queue rx_queue
  10: 3500007F:0035 00000000:0000 07 00000000:00000000
  11: 00000000:007B 00000000:0000 07 00000000:00000000
"""


def test_only_listeners_on_the_address_or_on_every_address_count():
    shell = SimpleNamespace(run=lambda script: SimpleNamespace(text=TABLES))

    assert bound_ports(shell, "10.0.0.5") == {"22/tcp", "6379/tcp", "80/tcp", "123/udp"}
