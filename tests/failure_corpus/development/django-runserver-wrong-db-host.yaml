program: django 5.2.20, psycopg 3.3.11 (Python 3.11.7)
fault: DB_HOST is postgres but the service is called db; the reloader stays alive.
remedy: Set DB_HOST to db.
exit_code: null
expected:
- '''postgres'''
- - resolve
  - not known
source: null
service: web
compose: |
  services:
    web:
      image: acme/web:dev
      command: python manage.py runserver 0.0.0.0:8000
      ports:
      - 8000:8000
      environment:
        DB_NAME: app
        DB_PASSWORD: devpass-123
        DB_HOST: postgres
      depends_on:
      - db
    db:
      image: postgres:18
      environment:
        POSTGRES_USER: app
        POSTGRES_PASSWORD: devpass-123
        POSTGRES_DB: app
