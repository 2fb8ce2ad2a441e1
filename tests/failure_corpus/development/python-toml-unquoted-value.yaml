program: Python 3.11.7
fault: A string on line 3 of settings.toml has no quotes.
remedy: Quote the value of log_level.
exit_code: 1
expected:
- line 3
- - Invalid value
  - TOMLDecodeError
source: main.py:4
service: api
compose: |
  services:
    api:
      image: acme/api:dev
      command: python main.py
files:
  settings.toml: |
    [server]
    port = 8000
    log_level = debug
