program: bash 5.2.15, psql 18.6
fault: seed.sql grants to the role reporting, which was never created; the cleanup fails as well.
remedy: Create the role before the grant.
exit_code: 1
expected:
- reporting
- does not exist
source: seed.sql:3
service: seed
compose: |
  services:
    seed:
      image: acme/seed:dev
      command: ./entrypoint.sh
      environment:
        DATABASE_URL: postgresql://app:devpass-123@db:5432/app
      depends_on:
      - db
    db:
      image: postgres:18
      environment:
        POSTGRES_USER: app
        POSTGRES_PASSWORD: devpass-123
        POSTGRES_DB: app
