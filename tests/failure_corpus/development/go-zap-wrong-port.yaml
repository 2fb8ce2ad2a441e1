program: Go 1.26.3, zap 1.23.0, lib/pq 1.10.7
fault: DATABASE_URL uses the published port 5433 instead of 5432.
remedy: Use db:5432 in DATABASE_URL.
exit_code: 1
expected:
- refused
- '5433'
source: main.go:14
service: api
compose: "services:\n  api:\n    image: shop/api:latest\n    environment:\n      DATABASE_URL: postgres://app:s3cret-dev@db:5433/shop?sslmode=disable\n    ports:\n    - 8080:8080\n    depends_on:\n    -\
  \ db\n  db:\n    image: postgres:15\n    environment:\n      POSTGRES_USER: app\n      POSTGRES_PASSWORD: s3cret-dev\n      POSTGRES_DB: shop\n    ports:\n    - 5433:5432\n"
