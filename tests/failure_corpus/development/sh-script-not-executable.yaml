program: dash 0.5.12
fault: scripts/start.sh is not executable.
remedy: Run chmod +x scripts/start.sh.
exit_code: 126
expected:
- start.sh
- Permission denied
source: entrypoint.sh:4
service: api
compose: |
  services:
    api:
      image: acme/api:dev
      command: ./entrypoint.sh
