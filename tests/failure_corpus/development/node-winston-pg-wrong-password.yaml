program: Node.js 20.20.2, winston 3.8.2, pg 8.8.0
fault: The password in DATABASE_URL differs from POSTGRES_PASSWORD.
remedy: Use the password of the db service in DATABASE_URL.
exit_code: 1
expected:
- password authentication failed
source: null
service: api
compose: "services:\n  api:\n    image: shop/api:latest\n    environment:\n      DATABASE_URL: postgres://app:changeme@db:5432/shop\n    ports:\n    - 3000:3000\n    depends_on:\n    - db\n  db:\n    image:\
  \ postgres:15\n    environment:\n      POSTGRES_USER: app\n      POSTGRES_PASSWORD: s3cret-dev\n      POSTGRES_DB: shop\n"
