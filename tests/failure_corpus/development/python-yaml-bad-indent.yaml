program: pyyaml 6.0.5 (Python 3.11.7)
fault: Line 3 of config.yaml is indented wrongly.
remedy: Fix the indentation on line 3 of config.yaml.
exit_code: 1
expected:
- config.yaml
- - mapping values
  - line 3
source: main.py:4
service: api
compose: |
  services:
    api:
      image: acme/api:dev
      command: python main.py
      volumes:
      - ./config.yaml:/app/config.yaml
files:
  config.yaml: |
    server:
      port: 8000
       host: 0.0.0.0
