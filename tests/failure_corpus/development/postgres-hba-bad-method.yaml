program: PostgreSQL 18.6
fault: pg_hba.conf has scram-sha256 instead of scram-sha-256.
remedy: Correct line 2 of pg_hba.conf.
exit_code: 1
expected:
- scram-sha256
source: null
service: db
compose: |
  services:
    db:
      image: postgres:18
      environment:
        PGDATA: /var/lib/postgresql/data
        POSTGRES_PASSWORD: devpass-123
      command: postgres -c hba_file=/etc/postgresql/pg_hba.conf
      volumes:
      - ./pg_hba.conf:/etc/postgresql/pg_hba.conf
files:
  pg_hba.conf: |
    local all all trust
    host all all all scram-sha256
