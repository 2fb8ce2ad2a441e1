program: httpx 0.29.0 (Python 3.11.7)
fault: RUNNER_TOKEN is not the token that the control service accepts.
remedy: Give both services the same token.
exit_code: null
expected:
- '403'
- control
source: null
service: runner
compose: |
  services:
    runner:
      image: acme/runner:dev
      command: python main.py
      environment:
        RUNNER_TOKEN: old-token
      depends_on:
      - control
    control:
      image: acme/control:dev
      expose:
      - '8080'
