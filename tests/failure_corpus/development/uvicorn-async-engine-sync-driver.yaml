program: uvicorn 0.58.0, sqlalchemy 2.1.10 (Python 3.11.7)
fault: DATABASE_URL names the sync psycopg2 driver for an async engine.
remedy: Use postgresql+asyncpg:// in DATABASE_URL.
exit_code: 1
expected:
- async
- psycopg2
source: main.py:5
service: api
compose: |
  services:
    api:
      image: acme/api:dev
      command: uvicorn main:app --host 0.0.0.0 --port 8000
      ports:
      - 8000:8000
      environment:
        DATABASE_URL: postgresql+psycopg2://app:devpass-123@db:5432/app
      depends_on:
      - db
    db:
      image: postgres:18
      environment:
        POSTGRES_USER: app
        POSTGRES_PASSWORD: devpass-123
        POSTGRES_DB: app
