program: dash 0.5.12
fault: nc is not installed, so the wait loop never ends although the database is up.
remedy: Install netcat or use a health check with depends_on.
exit_code: null
expected:
- 'nc: not found'
source: entrypoint.sh:3
service: api
compose: |
  services:
    api:
      image: acme/api:dev
      command: ./entrypoint.sh
      depends_on:
      - db
    db:
      image: postgres:18
      environment:
        POSTGRES_USER: app
        POSTGRES_PASSWORD: devpass-123
        POSTGRES_DB: app
