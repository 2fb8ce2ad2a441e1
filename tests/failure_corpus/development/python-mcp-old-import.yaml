program: mcp 2.4.1 (Python 3.11.7)
fault: Code for mcp 1.x runs with mcp 2.x, which has no mcp.server.fastmcp.
remedy: Pin mcp<2 or move to MCPServer.
exit_code: 1
expected:
- fastmcp
source: server.py:1
service: tools
compose: |
  services:
    tools:
      image: acme/tools:dev
      command: python server.py
      ports:
      - 8000:8000
