program: psycopg 3.3.11, psycopg-pool 3.3.4 (Python 3.11.7)
fault: The database password is wrong; the pool ends with only a timeout.
remedy: Correct the password in DATABASE_URL.
exit_code: 1
expected:
- password authentication failed
source: main.py:6
service: worker
compose: |
  services:
    worker:
      image: acme/worker:dev
      command: python main.py
      environment:
        DATABASE_URL: postgresql://app:secret@db:5432/app
      depends_on:
      - db
    db:
      image: postgres:18
      environment:
        POSTGRES_USER: app
        POSTGRES_PASSWORD: devpass-123
        POSTGRES_DB: app
