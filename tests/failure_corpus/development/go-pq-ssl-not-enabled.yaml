program: Go 1.26.3, lib/pq 1.10.7
fault: DATABASE_URL lacks sslmode=disable and the db service has no TLS.
remedy: Add ?sslmode=disable to DATABASE_URL.
exit_code: 1
expected:
- SSL is not enabled
source: null
service: api
compose: "services:\n  api:\n    image: shop/api:latest\n    environment:\n      DATABASE_URL: postgres://app:s3cret-dev@db:5432/shop\n    ports:\n    - 8080:8080\n    depends_on:\n    - db\n  db:\n   \
  \ image: postgres:15\n    environment:\n      POSTGRES_USER: app\n      POSTGRES_PASSWORD: s3cret-dev\n      POSTGRES_DB: shop\n"
