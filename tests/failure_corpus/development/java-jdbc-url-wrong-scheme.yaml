program: OpenJDK 17, pgjdbc 42.5.5
fault: DB_URL is a postgres:// URL, not a JDBC URL.
remedy: Use jdbc:postgresql://db:5432/shop.
exit_code: 1
expected:
- No suitable driver
source: App.java:17
service: api
compose: "services:\n  api:\n    image: shop/api:latest\n    environment:\n      DB_URL: postgres://db:5432/shop\n      DB_USER: app\n      DB_PASSWORD: s3cret-dev\n    ports:\n    - 8080:8080\n    depends_on:\n\
  \    - db\n  db:\n    image: postgres:15\n    environment:\n      POSTGRES_USER: app\n      POSTGRES_PASSWORD: s3cret-dev\n      POSTGRES_DB: shop\n"
