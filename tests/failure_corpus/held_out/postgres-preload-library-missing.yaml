program: PostgreSQL 18.6
fault: The plain postgres image has no timescaledb library.
remedy: Use a TimescaleDB image.
exit_code: 1
expected:
- timescaledb
source: null
service: db
compose: |
  services:
    db:
      image: postgres:18
      environment:
        PGDATA: /var/lib/postgresql/data
        POSTGRES_PASSWORD: devpass-123
      command: postgres -c shared_preload_libraries=timescaledb
