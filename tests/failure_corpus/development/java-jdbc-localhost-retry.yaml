program: OpenJDK 17, pgjdbc 42.5.5, logback 1.2.11
fault: DB_URL points at localhost instead of db.
remedy: Use db as the host in DB_URL.
exit_code: null
expected:
- refused
- - localhost:5432
  - '5432'
source: App.java:18
service: api
compose: "services:\n  api:\n    image: shop/api:latest\n    environment:\n      DB_URL: jdbc:postgresql://localhost:5432/shop\n      DB_USER: app\n      DB_PASSWORD: s3cret-dev\n    ports:\n    - 8080:8080\n\
  \    depends_on:\n    - db\n  db:\n    image: postgres:15\n    environment:\n      POSTGRES_USER: app\n      POSTGRES_PASSWORD: s3cret-dev\n      POSTGRES_DB: shop\n"
