program: bash 5.2.15
fault: ADMIN_EMAIL is not set.
remedy: Set ADMIN_EMAIL for the service.
exit_code: 1
expected:
- ADMIN_EMAIL
source: entrypoint.sh:4
service: api
compose: |
  services:
    api:
      image: acme/api:dev
      command: ./entrypoint.sh
