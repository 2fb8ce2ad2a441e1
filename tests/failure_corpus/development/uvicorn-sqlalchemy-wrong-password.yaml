program: uvicorn 0.58.0, sqlalchemy 2.1.10, psycopg 3.3.11 (Python 3.11.7)
fault: The password in DATABASE_URL differs from POSTGRES_PASSWORD.
remedy: Use the db service's password in DATABASE_URL.
exit_code: 3
expected:
- password authentication failed
source: db.py:8
service: api
compose: |
  services:
    api:
      image: acme/api:dev
      command: uvicorn main:app --host 0.0.0.0 --port 8000
      ports:
      - 8000:8000
      environment:
        DATABASE_URL: postgresql+psycopg://app:postgres@db:5432/app
      depends_on:
      - db
    db:
      image: postgres:18
      environment:
        POSTGRES_USER: app
        POSTGRES_PASSWORD: devpass-123
        POSTGRES_DB: app
