program: dash 0.5.12
fault: poetry is not installed in the runtime image.
remedy: Install poetry or call alembic directly.
exit_code: 127
expected:
- poetry
- not found
source: entrypoint.sh:4
service: api
compose: |
  services:
    api:
      image: acme/api:dev
      command: ./entrypoint.sh
