program: Node.js 24, zod 4.4.3 (v3 API)
fault: LOG_LEVEL is verbose, which the schema does not allow.
remedy: Set LOG_LEVEL to debug, info, warn or error.
exit_code: 1
expected:
- LOG_LEVEL
source: null
service: api
compose: "services:\n  api:\n    image: shop/api:latest\n    environment:\n      LOG_LEVEL: verbose\n    ports:\n    - 3000:3000\n"
