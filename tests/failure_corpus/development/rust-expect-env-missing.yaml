program: Rust 1.95.0
fault: DATABASE_URL is not set; compose sets DB_URL.
remedy: Rename DB_URL to DATABASE_URL.
exit_code: 101
expected:
- DATABASE_URL
source: main.rs:6
service: api
compose: "services:\n  api:\n    image: shop/api:latest\n    environment:\n      DB_URL: postgres://app:s3cret-dev@db:5432/shop\n    ports:\n    - 8080:8080\n    depends_on:\n    - db\n  db:\n    image:\
  \ postgres:15\n    environment:\n      POSTGRES_USER: app\n      POSTGRES_PASSWORD: s3cret-dev\n      POSTGRES_DB: shop\n"
