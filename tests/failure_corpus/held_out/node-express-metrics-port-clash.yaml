program: Node.js 20.20.2, express 4.18.2
fault: METRICS_PORT and PORT are both 3000.
remedy: Give METRICS_PORT another port.
exit_code: 1
expected:
- - EADDRINUSE
  - already in use
- '3000'
source: server.js:4
service: api
compose: "services:\n  api:\n    image: shop/api:latest\n    environment:\n      PORT: '3000'\n      METRICS_PORT: '3000'\n    ports:\n    - 3000:3000\n"
