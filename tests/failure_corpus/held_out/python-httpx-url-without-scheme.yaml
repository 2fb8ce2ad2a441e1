program: httpx 0.29.0 (Python 3.11.7)
fault: AUTH_URL is not set, so the URL has no scheme or host.
remedy: Set AUTH_URL=http://auth:8080.
exit_code: 1
expected:
- - missing an
  - UnsupportedProtocol
source: main.py:4
service: api
compose: |
  services:
    api:
      image: acme/api:dev
      command: python main.py
      depends_on:
      - auth
    auth:
      image: acme/auth:dev
      expose:
      - '8080'
