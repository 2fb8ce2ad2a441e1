program: mcp 2.4.1 (Python 3.11.7)
fault: MCP_URL points at localhost instead of the tools service.
remedy: Use http://tools:8001/mcp.
exit_code: 1
expected:
- - ConnectError
  - connection attempts failed
  - localhost:8001
source: main.py:9
service: agent
compose: |
  services:
    agent:
      image: acme/agent:dev
      command: python main.py
      environment:
        MCP_URL: http://localhost:8001/mcp
      depends_on:
      - tools
    tools:
      image: acme/tools:dev
      expose:
      - '8001'
