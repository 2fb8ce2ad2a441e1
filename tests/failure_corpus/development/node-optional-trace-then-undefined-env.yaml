program: Node.js 20.20.2
fault: CORS_ORIGINS is not set, so .split is called on undefined; the earlier trace about an optional module is harmless.
remedy: Set CORS_ORIGINS.
exit_code: 1
expected:
- - reading 'split'
  - CORS_ORIGINS
source: config.js:3
service: api
compose: "services:\n  api:\n    image: shop/api:latest\n    environment:\n      PORT: '3000'\n    ports:\n    - 3000:3000\n"
