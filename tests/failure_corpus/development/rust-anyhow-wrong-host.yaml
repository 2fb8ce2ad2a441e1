program: Rust 1.95.0, anyhow 1, postgres 0.19
fault: DATABASE_URL names the host database but the service is db.
remedy: Use db as the host.
exit_code: 1
expected:
- - failed to lookup address
  - Name or service not known
source: null
service: api
compose: "services:\n  api:\n    image: shop/api:latest\n    environment:\n      DATABASE_URL: postgres://app:s3cret-dev@database:5432/shop\n    ports:\n    - 8080:8080\n    depends_on:\n    - db\n  db:\n\
  \    image: postgres:15\n    environment:\n      POSTGRES_USER: app\n      POSTGRES_PASSWORD: s3cret-dev\n      POSTGRES_DB: shop\n"
