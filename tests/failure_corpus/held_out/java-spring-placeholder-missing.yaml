program: OpenJDK 17, Spring Framework 4.3.30
fault: JWT_SECRET is not set.
remedy: Set JWT_SECRET for the api service.
exit_code: 1
expected:
- JWT_SECRET
source: App.java:20
service: api
compose: "services:\n  api:\n    image: shop/api:latest\n    environment:\n      JWT_KEY: dev-only\n    ports:\n    - 8080:8080\n"
