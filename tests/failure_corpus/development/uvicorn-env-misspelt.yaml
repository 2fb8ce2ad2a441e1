program: uvicorn 0.58.0, fastapi 0.170.4 (Python 3.11.7)
fault: Compose sets DATABSE_URL while the app reads DATABASE_URL.
remedy: Rename DATABSE_URL to DATABASE_URL in compose.yaml.
exit_code: 1
expected:
- DATABASE_URL
source: config.py:4
service: api
compose: |
  services:
    api:
      image: acme/api:dev
      command: uvicorn main:app --host 0.0.0.0 --port 8000
      ports:
      - 8000:8000
      environment:
        DATABSE_URL: postgresql://app:devpass-123@db:5432/app
      depends_on:
      - db
    db:
      image: postgres:18
      environment:
        POSTGRES_USER: app
        POSTGRES_PASSWORD: devpass-123
        POSTGRES_DB: app
