"""The commands that run in a proxy's container, and the reader of their output.

The admin sockets are files in that container, so they can be reached only through the engine.
"""

from __future__ import annotations

import csv
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from readyup.supervisor.backend.containers import Completed, Containers
from readyup.supervisor.errors import RefusedError, UnavailableError
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.model.routes import ProxyState, Routes, Traffic
from readyup.supervisor.routing.haproxy_config import (
    COUNTED_BACKENDS,
    HOLD_SCRIPT,
    ROUTES_PREFIX,
    SESSION_TABLE,
    decode_routes,
    digest_of,
    render,
)
from readyup.supervisor.util import clock
from readyup.supervisor.util.text import one_line

_READ_TIMEOUT, _LOAD_TIMEOUT = 10.0, 30.0
# Linux limits one argument to 128 KiB.
_MAX_ARGUMENT = 60_000

# The lock keeps the command of a killed deploy, which still runs, apart from the next one. Not
# every busybox has flock.
_PRELUDE = """\
set -eu
cd /var/lib/haproxy
until ln -s $$ lock 2>/dev/null; do
  owner=$(readlink lock) && [ ! -d "/proc/$owner" ] && rm -f lock
  sleep 0.02
done
trap 'rm -f lock' EXIT
ask() { printf '%s\\n' "$1" | socat -t 5 stdio unix-connect:master.sock; }
workers() { ask 'show proc' | awk '$2 == "worker" { print $1 }'; }
"""
# An old worker keeps the streams that were open at a reload, and only it knows of them.
_REPORT = f"""\
pids=$(workers)
[ -n "$pids" ]
head -n 1 haproxy.cfg
for pid in $pids; do
  echo "worker $pid"
  ask "@!$pid show info; @!$pid show stat -1 6 -1" | grep -E '^(description:|# |all_|local_)' || :
  if grep -q '^backend {SESSION_TABLE}$' haproxy.cfg; then
    ask "@!$pid show table {SESSION_TABLE} data.gpt0 eq 1" |
      sed -n 's/.* key=\\([0-9a-f]*\\)~.*/session \\1/p' | sort | uniq -c
  fi
done
cat retired 2>/dev/null || :
"""
# HAProxy 2.6 does not say whether a reload has worked. It has, once the only worker that is not
# stopping has the new routes. The last counters of the latest workers are kept for the metrics.
# A worker passes its sessions on only once the two lowest bits of its peers' flags are set.
_LOAD = """\
digest=$1
printf %s "$2" >hold.lua
shift 2
printf %s "$@" >next.cfg
haproxy -c -f next.cfg >&2
sync hold.lua next.cfg
mv next.cfg haproxy.cfg
sync .
active() {
  for pid in $(workers); do ask "@!$pid show info"; done |
    awk '$1 == "description:" { digest = $2 } $1 == "Stopping:" && !$2 { print digest }'
}
before=$(workers | head -n 1)
{
  echo "retired $before"
  ask "@!$before show stat -1 6 -1" | grep -E '^(# |all_|local_)' || :
  cat retired 2>/dev/null || :
} | awk '$1 == "retired" { count++ } count <= 6' >next.retired
mv next.retired retired
unsynced_sessions() {
  ask "@!$before show peers" | grep -q 'id=workers .* flags=0x[0-9a-f]*[37bf] ' ||
    ask "@!$before show table sessions data.gpt0 eq 1" |
    sed -n 's/.* key=\\([0-9a-f]*~[0-9A-F]*\\) .*/set table sessions key \\1 data.gpt0 1/p'
}
unsynced_sessions >sessions
ask reload >/dev/null 2>&1 || :
deadline=$(($(date +%s) + 15))
until [ "$(workers 2>/dev/null | head -n 1)" != "$before" ] && [ "$(active 2>&1)" = "$digest" ]; do
  [ "$(date +%s)" -lt $deadline ] || { echo "HAProxy did not load the routes" >&2; exit 1; }
  sleep 0.02
done
unsynced_sessions >>sessions
if [ -s sessions ]; then
  { echo prompt; sort -u sessions; echo quit; } |
    socat -t 5 stdio unix-connect:admin.sock >/dev/null
fi
"""


def read_state(containers: Containers, proxy: Replica) -> ProxyState:
    """Return the proxy's routes and counters."""
    return _run(containers, proxy, ["sh", "-c", _PRELUDE + _REPORT, "read"], _READ_TIMEOUT)


def load_routes(
    containers: Containers, proxy: Replica, routes: Routes, addresses: Mapping[str, str]
) -> ProxyState:
    """Store the routes in the proxy and put them into effect. Return its state afterwards."""
    text = render(routes, addresses)
    parts = [text[start : start + _MAX_ARGUMENT] for start in range(0, len(text), _MAX_ARGUMENT)]
    script = _PRELUDE + _LOAD + _REPORT
    command = ["sh", "-c", script, "load", digest_of(routes), HOLD_SCRIPT, *parts]
    return _run(containers, proxy, command, _LOAD_TIMEOUT)


def _run(
    containers: Containers, proxy: Replica, command: Sequence[str], timeout: float
) -> ProxyState:
    began = clock.monotonic()
    result = containers.exec(proxy, command, timeout=timeout)
    _require_success(proxy, result)
    return parse_report(result.stdout, began)


def _require_success(proxy: Replica, result: Completed) -> None:
    if result.exit_code is None:
        raise UnavailableError(f"the proxy {proxy.name} does not respond")
    if result.exit_code:
        why = one_line(result.stderr.strip()[-600:], 600) or f"exit code {result.exit_code}"
        raise RefusedError(f"a command in the proxy {proxy.name} failed: {why}")


def parse_report(text: str, read_at: float) -> ProxyState:
    running, *retired = text.split("\nretired ")
    first, *workers = running.split("\nworker ")
    routes = decode_routes(first) if first.startswith(ROUTES_PREFIX) else None
    traffic: dict[str, Traffic] = {}
    sessions: Counter[str] = Counter()
    newest, digest = "", ""
    totals = {pid: _total(lines) for pid, *lines in map(str.splitlines, retired)}
    for report in workers:
        pid, *lines = report.splitlines()
        # The first worker is the newest. The others only finish what they have.
        if not newest:
            newest = pid
            digest = next((it.split()[-1] for it in lines if it.startswith("description:")), "")
            totals[pid] = _total(lines)
        for name, row in (it for it in _statistics(lines) if _is_replica(it[0])):
            own = _traffic(row) if pid == newest else Traffic(open=row["scur"])
            traffic[name] = traffic.get(name, Traffic()) + own
        # A new worker gets the table a moment after its start, so the highest count is taken.
        counts = (line.split() for line in lines if line.split()[1:2] == ["session"])
        sessions |= Counter({it[2]: int(it[0]) for it in counts if len(it) == 3})
    for name in sessions.keys() & traffic.keys():
        traffic[name] += Traffic(sessions=sessions[name])
    is_loaded = routes is not None and digest == digest_of(routes)
    return ProxyState(routes if is_loaded else None, traffic, totals, newest, read_at, read_at)


def _statistics(lines: Sequence[str]) -> Iterator[tuple[str, Counter[str]]]:
    """Yield the name and the numbers of each row of `show stat`."""
    table = [it.removeprefix("# ") for it in lines if it.startswith(("# ", *COUNTED_BACKENDS))]
    for row in csv.DictReader(table):
        numbers = {key: int(it) for key, it in row.items() if key and it and it.isdecimal()}
        yield row["svname"], Counter(numbers | {"is_http": row["mode"] == "http"})


def _traffic(row: Counter[str]) -> Traffic:
    # `eresp` includes the answers that broke off after their headers, which also have a status.
    unanswered = row["econ"] + max(row["eresp"] - row["srv_abrt"], 0)
    answered = sum(number for key, number in row.items() if key.startswith("hrsp_"))
    requests = answered + unanswered if row["is_http"] else row["stot"]
    errors = row["hrsp_5xx"] + row["econ"] + row["eresp"]
    begun, open_ = row["stot"], row["scur"]
    return Traffic(requests, min(errors, requests), open_, begun=begun, ended=max(begun - open_, 0))


def _is_replica(name: str) -> bool:
    return name != "BACKEND" and not name.startswith("peer")


def _total(lines: Sequence[str]) -> Traffic:
    """Return one worker's requests and errors, with those for which it had no replica."""
    rows = list(_statistics(lines))
    # A backend's failed connections are those of its servers, and those that found no server.
    unserved = max(sum(row["econ"] if name == "BACKEND" else -row["econ"] for name, row in rows), 0)
    own = sum((_traffic(row) for name, row in rows if _is_replica(name)), Traffic())
    return Traffic(own.requests + unserved, own.errors + unserved)
