program: PostgreSQL 18.6
fault: max_connections is misspelt in the command.
remedy: Write max_connections.
exit_code: 1
expected:
- max_conections
source: null
service: db
compose: |
  services:
    db:
      image: postgres:18
      environment:
        PGDATA: /var/lib/postgresql/data
        POSTGRES_PASSWORD: devpass-123
      command: postgres -c max_conections=200
