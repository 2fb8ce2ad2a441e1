program: Node.js 20.20.2, pg 8.8.0
fault: The app reads DB_PASSWORD but compose sets DB_PASS.
remedy: Rename DB_PASS to DB_PASSWORD.
exit_code: 1
expected:
- password must be a string
source: null
service: api
compose: "services:\n  api:\n    image: shop/api:latest\n    environment:\n      DB_HOST: db\n      DB_PASS: s3cret-dev\n    ports:\n    - 3000:3000\n    depends_on:\n    - db\n  db:\n    image: postgres:15\n\
  \    environment:\n      POSTGRES_USER: app\n      POSTGRES_PASSWORD: s3cret-dev\n      POSTGRES_DB: shop\n"
