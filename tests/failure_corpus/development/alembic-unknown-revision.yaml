program: alembic 1.20.1 (Python 3.11.7)
fault: The database volume is stamped with a revision from another branch.
remedy: Restore that migration file or reset the database volume.
exit_code: 255
expected:
- 9c41e07b2d55
- revision
source: null
service: migrate
compose: |
  services:
    migrate:
      image: acme/migrate:dev
      command: alembic upgrade head
      environment:
        DATABASE_URL: postgresql+psycopg://app:devpass-123@db:5432/app
      depends_on:
      - db
    db:
      image: postgres:18
      environment:
        POSTGRES_USER: app
        POSTGRES_PASSWORD: devpass-123
        POSTGRES_DB: app
