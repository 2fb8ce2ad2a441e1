"""Sources of servers on port 8000 that treat a silent connection in different ways.

Each listens at once, and accepts only when the gate `accept` is open.
"""

_PRELUDE = """
import os, socket, struct, time
server = socket.create_server(("", 8000))
{setup}
print("listening", flush=True)
while not os.path.exists("/agent/accept.open"):
    time.sleep(0.05)
kept = []
while True:
    connection = server.accept()[0]
    {serve}
"""
_UNTIL_CLOSED = "assert connection.recv(1) == b''; connection.close()"
_RESET = "connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack('ii', 1, 0))"
_DEFER = "server.setsockopt(socket.IPPROTO_TCP, socket.TCP_DEFER_ACCEPT, 600)"

SERVERS = {
    name: _PRELUDE.format(setup=setup, serve=serve)
    for name, setup, serve in [
        ("silent", "", _UNTIL_CLOSED),
        ("greets", "", "kept.append(connection); connection.send(b'220 hello')"),
        ("closes", "", "connection.close()"),
        ("resets", "", f"{_RESET}; connection.close()"),
        ("keeps", "", "kept.append(connection)"),
        ("defers", _DEFER, _UNTIL_CLOSED),
        ("busy", "", "time.sleep(3600)"),
    ]
}


def assert_ready_only_after_accepting(project, names, **options):
    """Deploy these servers, and check that each is waited for until its gate opens."""
    keys = {"expose": ["8000"], "volumes": ["./agent:/agent:ro"]}
    project.compose(
        options.pop("top_level", None), **{it: project.python(SERVERS[it], **keys) for it in names}
    )
    deploy = project.start("deploy", "--json", **options)
    waiting = "tcp 8000: the port is open, but the program has not accepted a connection"
    for name in names:
        deploy.wait_for_event("replica", service=name, detail=waiting)

    assert not deploy.so_far().events("replica", state="ready")
    project.open_gate("accept")

    deploy.wait().expect(0)
    project.run("status", **options)
