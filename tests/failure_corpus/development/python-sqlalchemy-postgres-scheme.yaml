program: sqlalchemy 2.1.10 (Python 3.11.7)
fault: DATABASE_URL starts with postgres://, which SQLAlchemy does not accept.
remedy: Use postgresql+psycopg:// as the scheme.
exit_code: 1
expected:
- sqlalchemy.dialects:postgres
source: main.py:4
service: api
compose: |
  services:
    api:
      image: acme/api:dev
      command: python main.py
      environment:
        DATABASE_URL: postgres://app:devpass-123@db:5432/app
      depends_on:
      - db
    db:
      image: postgres:18
      environment:
        POSTGRES_USER: app
        POSTGRES_PASSWORD: devpass-123
        POSTGRES_DB: app
