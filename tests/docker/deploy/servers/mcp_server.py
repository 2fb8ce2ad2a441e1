"""A minimal server built with the official MCP SDK, for the test of the `mcp` probe."""

from mcp.server.mcpserver import MCPServer

server = MCPServer("adder")


@server.tool()
def add(a: int, b: int) -> int:
    return a + b


server.run("streamable-http", host="0.0.0.0")
