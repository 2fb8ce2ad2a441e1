program: uvicorn 0.58.0, sqlalchemy 2.1.10, asyncpg 0.32.0 (Python 3.11.7)
fault: Migrations were never run, so feature_flags is missing; the reloader stays alive.
remedy: Run the migrations before starting the app.
exit_code: null
expected:
- feature_flags
- does not exist
source: flags.py:10
service: api
compose: |
  services:
    api:
      image: acme/api:dev
      command: uvicorn main:app --host 0.0.0.0 --port 8000 --reload
      ports:
      - 8000:8000
      environment:
        DATABASE_URL: postgresql+asyncpg://app:devpass-123@db:5432/app
      depends_on:
      - db
    db:
      image: postgres:18
      environment:
        POSTGRES_USER: app
        POSTGRES_PASSWORD: devpass-123
        POSTGRES_DB: app
