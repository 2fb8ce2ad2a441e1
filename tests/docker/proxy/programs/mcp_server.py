"""A server made with the official MCP SDK. Its sessions live in its memory."""

import os
import threading

import anyio
from mcp.server.mcpserver import MCPServer

server = MCPServer("versions")


@server.tool()
def version() -> str:
    return os.environ["VERSION"]


@server.tool()
async def version_after(gate: str) -> str:
    print("waiting for", gate, flush=True)
    while not os.path.exists(f"/agent/{gate}.open"):
        await anyio.sleep(0.05)
    return version()


# Outside the main thread, uvicorn does not handle SIGTERM, so it ends the process at once.
options = {"host": "0.0.0.0"}
thread = threading.Thread(target=server.run, args=["streamable-http"], kwargs=options)
thread.start()
thread.join()
