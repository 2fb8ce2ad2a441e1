program: uvicorn 0.58.0, asyncpg 0.32.0 (Python 3.11.7)
fault: DATABASE_URL points at localhost instead of the db service.
remedy: Use db as the host in DATABASE_URL.
exit_code: 3
expected:
- refused
source: main.py:10
service: api
compose: |
  services:
    api:
      image: acme/api:dev
      command: uvicorn main:app --host 0.0.0.0 --port 8000
      ports:
      - 8000:8000
      environment:
        DATABASE_URL: postgresql://app:devpass-123@localhost:5432/app
      depends_on:
      - db
    db:
      image: postgres:18
      environment:
        POSTGRES_USER: app
        POSTGRES_PASSWORD: devpass-123
        POSTGRES_DB: app
