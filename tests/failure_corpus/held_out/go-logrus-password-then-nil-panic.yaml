program: Go 1.26.3, logrus 1.9.0, lib/pq 1.10.7
fault: The database password is wrong; the error is only logged and the nil store then panics.
remedy: Correct the password in DATABASE_URL.
exit_code: 2
expected:
- password authentication failed
source: null
service: api
compose: "services:\n  api:\n    image: shop/api:latest\n    env_file:\n    - .env\n    ports:\n    - 8080:8080\n    depends_on:\n    - db\n  db:\n    image: postgres:15\n    environment:\n      POSTGRES_USER:\
  \ app\n      POSTGRES_PASSWORD: s3cret-dev\n      POSTGRES_DB: shop\n"
files:
  .env: 'DATABASE_URL=postgres://app:secret@db:5432/shop?sslmode=disable

    '
