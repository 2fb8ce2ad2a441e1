program: psycopg2-binary 2.9.13 (Python 3.11.7)
fault: Migrations were never run, so outbox_events is missing; the unlock in the cleanup fails too.
remedy: Run the migrations before the worker.
exit_code: 1
expected:
- outbox_events
- does not exist
source: main.py:8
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
