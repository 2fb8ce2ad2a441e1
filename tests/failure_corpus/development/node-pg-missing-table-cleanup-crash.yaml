program: Node.js 24, pg 8.8.0
fault: Migrations were not run so the table feature_flags is missing; the shutdown code then crashes too.
remedy: Run the migrations before starting the API.
exit_code: 1
expected:
- feature_flags
- does not exist
source: null
service: api
compose: "services:\n  api:\n    image: shop/api:latest\n    environment:\n      DATABASE_URL: postgres://app:s3cret-dev@db:5432/shop\n    ports:\n    - 3000:3000\n    depends_on:\n    - db\n  db:\n   \
  \ image: postgres:15\n    environment:\n      POSTGRES_USER: app\n      POSTGRES_PASSWORD: s3cret-dev\n      POSTGRES_DB: shop\n"
