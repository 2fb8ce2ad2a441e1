program: OpenJDK 17, pgjdbc 42.5.5
fault: The table orders does not exist because migrations were not run; the shutdown hook then fails too.
remedy: Run the migrations first.
exit_code: 1
expected:
- orders
- does not exist
source: App.java:19
service: api
compose: "services:\n  api:\n    image: shop/api:latest\n    environment:\n      DB_URL: jdbc:postgresql://db:5432/shop\n      DB_USER: app\n      DB_PASSWORD: s3cret-dev\n    ports:\n    - 8080:8080\n\
  \    depends_on:\n    - db\n  db:\n    image: postgres:15\n    environment:\n      POSTGRES_USER: app\n      POSTGRES_PASSWORD: s3cret-dev\n      POSTGRES_DB: shop\n"
