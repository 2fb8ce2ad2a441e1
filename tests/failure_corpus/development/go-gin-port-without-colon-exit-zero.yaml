program: Go 1.26.3, gin 1.8.1
fault: PORT is 8080 and is passed as the listen address without a colon; the error is ignored.
remedy: Listen on ":" + PORT.
exit_code: 0
expected:
- missing port in address
source: null
service: api
compose: "services:\n  api:\n    image: shop/api:latest\n    environment:\n      PORT: '8080'\n    ports:\n    - 8080:8080\n"
