program: OpenJDK 17, Tomcat embedded 10.1.60
fault: ADMIN_PORT and PORT are both 8080.
remedy: Give ADMIN_PORT another port.
exit_code: null
expected:
- already in use
source: App.java:21
service: api
compose: "services:\n  api:\n    image: shop/api:latest\n    environment:\n      PORT: '8080'\n      ADMIN_PORT: '8080'\n    ports:\n    - 8080:8080\n"
