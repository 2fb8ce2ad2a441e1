program: Node.js 20.20.2, pg 8.8.0
fault: DATABASE_URL points at localhost instead of the db service.
remedy: Use db as the host in DATABASE_URL.
exit_code: 1
expected:
- - ECONNREFUSED
  - refused
- '5432'
source: null
service: api
compose: "services:\n  api:\n    image: shop/api:latest\n    env_file:\n    - .env\n    ports:\n    - 3000:3000\n    depends_on:\n    - db\n  db:\n    image: postgres:15\n    environment:\n      POSTGRES_USER:\
  \ app\n      POSTGRES_PASSWORD: s3cret-dev\n      POSTGRES_DB: shop\n"
files:
  .env: 'DATABASE_URL=postgres://app:s3cret-dev@localhost:5432/shop

    '
