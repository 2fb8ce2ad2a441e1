program: Node.js 24 --watch
fault: PUBLIC_URL lacks a scheme.
remedy: Set PUBLIC_URL to http://shop.example.test.
exit_code: null
expected:
- - Invalid URL
  - ERR_INVALID_URL
- shop.example.test
source: server.js:2
service: api
compose: "services:\n  api:\n    image: shop/api:latest\n    environment:\n      PUBLIC_URL: shop.example.test\n    ports:\n    - 3000:3000\n"
