program: typer 0.31.1, rich 15.0.0 (Python 3.11.7)
fault: REQUEST_TIMEOUT is 30s but must be an integer.
remedy: Set REQUEST_TIMEOUT=30.
exit_code: 1
expected:
- 30s
source: main.py:8
service: api
compose: |
  services:
    api:
      image: acme/api:dev
      command: python main.py
      environment:
        REQUEST_TIMEOUT: 30s
