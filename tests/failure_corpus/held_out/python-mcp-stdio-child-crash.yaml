program: mcp 2.4.1 (Python 3.11.7)
fault: TICKETS_TOKEN is not handed to the MCP child process; the parent sees only a closed connection.
remedy: Pass TICKETS_TOKEN in the env of StdioServerParameters.
exit_code: 1
expected:
- TICKETS_TOKEN
source: tickets.py:3
service: agent
compose: |
  services:
    agent:
      image: acme/agent:dev
      command: python main.py
      environment:
        TICKETS_TOKEN: dev-token
