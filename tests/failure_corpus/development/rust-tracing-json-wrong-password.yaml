program: Rust 1.95.0, tracing-subscriber 0.3, postgres 0.19
fault: The password in DATABASE_URL is wrong.
remedy: Use the password of the db service.
exit_code: 1
expected:
- password authentication failed
source: null
service: api
compose: "services:\n  api:\n    image: shop/api:latest\n    env_file:\n    - .env\n    ports:\n    - 8080:8080\n    depends_on:\n    - db\n  db:\n    image: postgres:15\n    environment:\n      POSTGRES_USER:\
  \ app\n      POSTGRES_PASSWORD: s3cret-dev\n      POSTGRES_DB: shop\n"
files:
  .env: 'DATABASE_URL=postgres://app:password@db:5432/shop

    '
