program: pyyaml 6.0.5 (Python 3.11.7)
fault: The bind mount source does not exist, so Docker made config.yaml a directory.
remedy: Correct the mount to ./config.yml and remove the directory.
exit_code: 1
expected:
- config.yaml
- directory
source: main.py:3
service: api
compose: |
  services:
    api:
      image: acme/api:dev
      command: python main.py
      volumes:
      - ./config.yaml:/app/config.yaml
files:
  config.yml: |
    port: 8000
