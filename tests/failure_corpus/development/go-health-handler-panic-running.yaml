program: Go 1.26.3
fault: ALLOWED_HOSTS has one entry but the health handler reads a second one and panics on each probe.
remedy: Check the length of the list in the handler.
exit_code: null
expected:
- index out of range
source: main.go:12
service: api
compose: "services:\n  api:\n    image: shop/api:latest\n    environment:\n      ALLOWED_HOSTS: localhost\n    ports:\n    - 8080:8080\n"
