program: structlog 26.1.0 (Python 3.11.7)
fault: The prompts folder is not in the image.
remedy: Copy or mount prompts/ at /app/prompts.
exit_code: 2
expected:
- /app/prompts/system.md
source: prompts.py:3
service: agent
compose: |
  services:
    agent:
      image: acme/agent:dev
      command: python main.py
