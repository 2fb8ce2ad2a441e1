program: OpenJDK 17, Spring Framework 4.3.30, HikariCP 2.7.9, pgjdbc 42.5.5
fault: DB_URL names the host postgres but the service is db.
remedy: Use db as the host in DB_URL.
exit_code: 1
expected:
- UnknownHost
- postgres
source: App.java:23
service: api
compose: "services:\n  api:\n    image: shop/api:latest\n    environment:\n      DB_URL: jdbc:postgresql://postgres:5432/shop\n      DB_USER: app\n      DB_PASSWORD: s3cret-dev\n    ports:\n    - 8080:8080\n\
  \    depends_on:\n    - db\n  db:\n    image: postgres:15\n    environment:\n      POSTGRES_USER: app\n      POSTGRES_PASSWORD: s3cret-dev\n      POSTGRES_DB: shop\n"
