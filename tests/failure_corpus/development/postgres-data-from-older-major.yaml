program: PostgreSQL 18.6
fault: The volume was made by PostgreSQL 15 and the image is 18.
remedy: Go back to postgres:15 or upgrade the data.
exit_code: 1
expected:
- - incompatible
  - not compatible
- '15'
source: null
service: db
compose: |
  services:
    db:
      image: postgres:18
      environment:
        PGDATA: /var/lib/postgresql/data
        POSTGRES_PASSWORD: devpass-123
      volumes:
      - pgdata:/var/lib/postgresql/data
  volumes:
    pgdata: {}
