program: OpenJDK 17
fault: HikariCP is missing from the runtime class path.
remedy: Package HikariCP with the application.
exit_code: 1
expected:
- - HikariConfig
  - hikari
source: App.java:18
service: api
compose: "services:\n  api:\n    image: shop/api:latest\n    ports:\n    - 8080:8080\n"
