program: tenacity 9.2.1, psycopg2-binary 2.9.13 (Python 3.11.7)
fault: DATABASE_URL uses the host-side port 5433 instead of the container port 5432.
remedy: Use db:5432 in DATABASE_URL.
exit_code: 1
expected:
- '5433'
- refused
source: main.py:11
service: prestart
compose: |
  services:
    prestart:
      image: acme/prestart:dev
      command: python main.py
      environment:
        DATABASE_URL: postgresql://app:devpass-123@db:5433/app
      depends_on:
      - db
    db:
      image: postgres:18
      environment:
        POSTGRES_USER: app
        POSTGRES_PASSWORD: devpass-123
        POSTGRES_DB: app
      ports:
      - 5433:5432
