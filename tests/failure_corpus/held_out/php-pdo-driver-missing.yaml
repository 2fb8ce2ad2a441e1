program: PHP 8.2
fault: The pdo_pgsql extension is not installed.
remedy: Install pdo_pgsql in the image.
exit_code: 255
expected:
- could not find driver
source: migrate.php:4
service: migrate
compose: "services:\n  migrate:\n    image: shop/migrate:latest\n    environment:\n      DB_DSN: pgsql:host=db;dbname=shop\n      DB_PASSWORD: s3cret-dev\n    ports:\n    - 8080:8080\n    depends_on:\n\
  \    - db\n  db:\n    image: postgres:15\n    environment:\n      POSTGRES_USER: app\n      POSTGRES_PASSWORD: s3cret-dev\n      POSTGRES_DB: shop\n"
