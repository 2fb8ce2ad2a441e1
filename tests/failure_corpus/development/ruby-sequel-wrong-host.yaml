program: Ruby 3.1.2, Puma 5.6.5, Sequel 5.63
fault: DATABASE_URL names postgres but the service is db.
remedy: Use db as the host.
exit_code: 1
expected:
- could not translate host name
- postgres
source: app.rb:3
service: api
compose: "services:\n  api:\n    image: shop/api:latest\n    environment:\n      DATABASE_URL: postgres://app:s3cret-dev@postgres:5432/shop\n    ports:\n    - 9292:9292\n    depends_on:\n    - db\n  db:\n\
  \    image: postgres:15\n    environment:\n      POSTGRES_USER: app\n      POSTGRES_PASSWORD: s3cret-dev\n      POSTGRES_DB: shop\n"
