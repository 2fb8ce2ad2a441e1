program: Go 1.26.3, gin 1.8.1
fault: The templates folder was not copied into the final image.
remedy: Copy templates/ into the image.
exit_code: 2
expected:
- templates/*
source: main.go:9
service: api
compose: "services:\n  api:\n    image: shop/api:latest\n    ports:\n    - 8080:8080\n"
