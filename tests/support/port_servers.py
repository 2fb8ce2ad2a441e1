"""Services that listen at once, and treat a silent connection in different ways."""

_PRELUDE = """
import contextlib, os, socket, struct, time
server = socket.create_server(("", {port}))
{setup}
while {is_gated} and not os.path.exists("/agent/accept.open"):
    time.sleep(0.05)
kept = []
while True:
    connection = server.accept()[0]
    with contextlib.suppress(OSError):
        {serve}
"""
_UNTIL_CLOSED = "assert connection.recv(1) == b''; connection.close()"
_RESET = "connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack('ii', 1, 0))"
_DEFER = "server.setsockopt(socket.IPPROTO_TCP, socket.TCP_DEFER_ACCEPT, 600)"

# By name: what it does before it accepts, and what it does with each connection.
SERVERS = {
    "silent": ("", _UNTIL_CLOSED),
    "greets": ("", "connection.send(b'220 hello'); kept.append(connection)"),
    "closes": ("", "connection.close()"),
    "resets": ("", f"{_RESET}; connection.close()"),
    "keeps": ("", "kept.append(connection)"),
    "defers": (_DEFER, _UNTIL_CLOSED),
    "busy": ("", "time.sleep(3600)"),
}


def port_server(project, name, port=8000, *, is_gated=False):
    """Return the service. With `is_gated`, it accepts only when the gate `accept` is open."""
    setup, serve = SERVERS[name]
    source = _PRELUDE.format(port=port, is_gated=is_gated, setup=setup, serve=serve)
    return project.python(source, expose=[str(port)], volumes=["./agent:/agent:ro"])


def assert_ready_only_after_accepting(project, names, **options):
    """Deploy these servers, and check that each is waited for until its gate opens."""
    services = {it: port_server(project, it, is_gated=True) for it in names}
    project.compose(options.pop("top_level", None), **services)
    deploy = project.start("deploy", "--json", **options)
    waiting = "tcp 8000: the port is open, but the program has not accepted a connection"
    for name in names:
        deploy.wait_for_event("replica", service=name, detail=waiting)

    assert not deploy.so_far().events("replica", state="ready")
    project.open_gate("accept")

    deploy.wait().expect(0)
    project.run("status", **options)
