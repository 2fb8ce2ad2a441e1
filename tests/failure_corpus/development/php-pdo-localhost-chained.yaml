program: PHP 8.2
fault: DB_DSN points at 127.0.0.1 instead of db.
remedy: Use host=db in DB_DSN.
exit_code: 255
expected:
- refused
- - 127.0.0.1
  - '5432'
source: migrate.php:4
service: migrate
compose: "services:\n  migrate:\n    image: shop/migrate:latest\n    environment:\n      DB_DSN: pgsql:host=127.0.0.1;dbname=shop\n      DB_PASSWORD: s3cret-dev\n    ports:\n    - 8080:8080\n    depends_on:\n\
  \    - db\n  db:\n    image: postgres:15\n    environment:\n      POSTGRES_USER: app\n      POSTGRES_PASSWORD: s3cret-dev\n      POSTGRES_DB: shop\n"
