program: OpenJDK 17, Spring Framework 4.3.30, HikariCP 2.7.9, pgjdbc 42.5.5
fault: DB_PASSWORD differs from the password of the db service.
remedy: Correct DB_PASSWORD in .env.
exit_code: 1
expected:
- password authentication failed
source: App.java:23
service: api
compose: "services:\n  api:\n    image: shop/api:latest\n    env_file:\n    - .env\n    ports:\n    - 8080:8080\n    depends_on:\n    - db\n  db:\n    image: postgres:15\n    environment:\n      POSTGRES_USER:\
  \ app\n      POSTGRES_PASSWORD: s3cret-dev\n      POSTGRES_DB: shop\n"
files:
  .env: 'DB_URL=jdbc:postgresql://db:5432/shop

    DB_USER=app

    DB_PASSWORD=postgres

    '
