program: Go 1.26.3
fault: AUTH_URL uses https but the auth service speaks plain HTTP.
remedy: Use http://auth:8080.
exit_code: 1
expected:
- does not look like a TLS handshake
source: null
service: api
compose: "services:\n  api:\n    image: shop/api:latest\n    environment:\n      AUTH_URL: https://auth:8080\n    ports:\n    - 8080:8080\n    depends_on:\n    - auth\n  auth:\n    image: shop/auth:latest\n\
  \    expose:\n    - '8080'\n"
