program: structlog 26.1.0, anthropic 2.25.0 (Python 3.11.7)
fault: ANTHROPIC_API_KEY is wrong.
remedy: Set a valid ANTHROPIC_API_KEY.
exit_code: 1
expected:
- invalid x-api-key
source: main.py:8
service: agent
compose: |
  services:
    agent:
      image: acme/agent:dev
      command: python main.py
      environment:
        ANTHROPIC_BASE_URL: http://llm:4000
        ANTHROPIC_API_KEY: your-key-here
      depends_on:
      - llm
    llm:
      image: acme/llm-gateway:1
      expose:
      - '4000'
