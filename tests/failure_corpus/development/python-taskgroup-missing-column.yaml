program: asyncpg 0.32.0 (Python 3.11.7)
fault: 'The schema is older than the code: jobs has no retry_at column.'
remedy: Run the latest migrations.
exit_code: 1
expected:
- retry_at
- does not exist
source: main.py:7
service: worker
compose: |
  services:
    worker:
      image: acme/worker:dev
      command: python main.py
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
