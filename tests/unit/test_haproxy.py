"""HAProxy's configuration, the reader of its reports, and the totals that the daemon keeps."""

import re
from dataclasses import replace

import pytest

from readyup.supervisor.daemon.traffic_totals import TrafficTotals
from readyup.supervisor.errors import ConfigError
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.model.routes import Listener, Peer, ProxyState, Routes, Server, Traffic
from readyup.supervisor.planner.observation import Observation
from readyup.supervisor.routing.haproxy_admin import parse_report
from readyup.supervisor.routing.haproxy_config import decode_routes, digest_of, render

ROUTES = Routes(
    (Listener(8000, "http", 20001),),
    (Server("aa", "replica-1", (8000,), 1), Server("bb", "replica-2", (8000,), 0)),
    (Peer("10.0.0.2", 20000, 2, "c0ffee"),),
    session_header="Mcp-Session-Id",
    trusted_proxies=("10.0.0.0/8",),
)
FIRST_LINE = render(ROUTES, {}).partition("\n")[0]
COLUMNS = "# pxname,svname,scur,stot,econ,eresp,hrsp_2xx,hrsp_5xx,srv_abrt,mode,"


def test_the_routes_are_read_back_from_the_configuration():
    assert decode_routes(FIRST_LINE) == ROUTES
    assert decode_routes(FIRST_LINE[:-5]) is decode_routes("global") is None


@pytest.mark.parametrize("word", ["a b", "a\nbind :1", "a#", "$HOME", "a}", "%[src]", '"a', "-f"])
@pytest.mark.parametrize("field", ["session_header", "trusted_proxies", "servers", "peers"])
def test_no_value_can_add_to_the_configuration(field, word):
    values = {
        "session_header": word,
        "trusted_proxies": (word,),
        "servers": (Server("aa", word, (8000,), 1),),
        "peers": (Peer(word, 1, 1, "c0ffee"),),
    }

    with pytest.raises(ConfigError, match="cannot be part of the proxy's configuration"):
        render(replace(ROUTES, **{field: values[field]}), {})


def test_a_peer_gets_requests_only_after_it_has_had_time_to_check_its_replicas():
    def rise(backend):
        section = render(ROUTES, {}).partition(f"backend {backend}\n")[2]
        return int(re.search(r"check inter 1s rise (\d+)", section)[1])

    # A new proxy has checked every replica after one interval, so it can pass two checks wrongly.
    assert rise("peers_8000") > 2
    assert rise("peers_alive") == rise("all_8000") == 1


def report(digest):
    return f"""{FIRST_LINE}
worker 30
description: {digest}
{COLUMNS}
all_8000,aa,1,13,1,2,8,2,1,http,
all_8000,bb,0,0,0,0,0,0,0,http,
all_8000,peer0,5,50,0,0,50,0,0,http,
all_8000,BACKEND,6,66,4,2,58,7,1,http,
local_8000,aa,2,5,0,0,3,0,0,http,
      1 session bb
worker 12
description: earlier
{COLUMNS}
all_8000,bb,3,900,0,0,890,7,0,http,
      2 session bb
retired 12
{COLUMNS}
all_8000,bb,3,800,0,0,790,7,0,http,
"""


def test_streams_and_sessions_in_old_workers_count_and_their_requests_do_not():
    state = parse_report(report(digest_of(ROUTES)), 0)

    assert state.traffic == {
        "aa": Traffic(requests=15, errors=5, open=3, begun=18, ended=15),
        "bb": Traffic(open=3, sessions=2),
    }
    assert (state.routes, state.worker) == (ROUTES, "30")
    # Three requests found no replica.
    assert state.totals == {"30": Traffic(18, 8), "12": Traffic(797, 7)}


def test_routes_that_are_in_the_file_but_were_not_loaded_are_unknown():
    assert parse_report(report("earlier"), 0).routes is None


def test_the_daemons_totals_go_on_across_reloads_and_leave_previews_out():
    proxy = Replica("p", "p", "readyup-proxy-api", 1, state="running", run="1")
    preview = replace(proxy, id="v", service="readyup-preview-api")
    totals = TrafficTotals()

    def read(**workers):
        counts = {worker: Traffic(*it) for worker, it in workers.items()}
        state = ProxyState(ROUTES, {"aa": Traffic(open=2)}, counts)
        return totals.update(Observation((proxy, preview), proxies={"p": state, "v": state}))["api"]

    assert read(a=(10, 1)) == read(a=(10, 1)) == Traffic(10, 1, 2)
    assert totals.update(Observation((proxy,))) == {"api": Traffic(10, 1)}
    assert read(a=(15, 1), b=(2, 2), c=(3, 0)) == Traffic(20, 3, 2)
    assert read(c=(4, 0)) == Traffic(21, 3, 2)
