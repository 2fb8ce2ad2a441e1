program: OpenJDK 17
fault: HTTP_PORT is not set, so a static initializer parses null.
remedy: Set HTTP_PORT.
exit_code: 1
expected:
- - NumberFormatException
  - Cannot parse null
source: App.java:16
service: api
compose: "services:\n  api:\n    image: shop/api:latest\n    environment:\n      PORT: '8080'\n    ports:\n    - 8080:8080\n"
