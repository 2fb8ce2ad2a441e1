program: alembic 1.20.1, psycopg 3.3.11 (Python 3.11.7)
fault: The plain postgres image has no pgvector extension.
remedy: Use a pgvector image for db.
exit_code: 1
expected:
- extension
- vector
source: a1f3_init.py:9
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
