"""Opens a session with the official MCP SDK, and makes one call that lasts until the gate `mcp`."""

import sys

import anyio
from mcp import Client


async def main():
    # This mode has sessions. The newest version of the protocol has none.
    async with Client(f"http://127.0.0.1:{sys.argv[1]}/mcp", mode="legacy") as client:

        async def call(tool, **arguments):
            print(tool, (await client.call_tool(tool, arguments)).content[0].text)

        await call("version")
        await call("version_after", gate="mcp")
        for _ in range(3):
            await call("version")


anyio.run(main)
