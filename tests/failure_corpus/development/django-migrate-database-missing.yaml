program: django 5.2.20, psycopg 3.3.11 (Python 3.11.7)
fault: DB_NAME is shop but Postgres created only the database app.
remedy: Make DB_NAME and POSTGRES_DB agree.
exit_code: 1
expected:
- shop
- does not exist
source: manage.py:8
service: migrate
compose: |
  services:
    migrate:
      image: acme/migrate:dev
      command: python manage.py migrate
      environment:
        DB_NAME: shop
        DB_PASSWORD: devpass-123
        DB_HOST: db
      depends_on:
      - db
    db:
      image: postgres:18
      environment:
        POSTGRES_USER: app
        POSTGRES_PASSWORD: devpass-123
        POSTGRES_DB: app
