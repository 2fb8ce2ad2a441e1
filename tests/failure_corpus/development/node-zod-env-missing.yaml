program: Node.js 20.20.2, zod 4.4.3 (v3 API)
fault: JWT_SECRET is misspelt JWT_SECERT in .env.
remedy: Rename JWT_SECERT to JWT_SECRET in .env.
exit_code: 1
expected:
- JWT_SECRET
source: env.js:6
service: api
compose: "services:\n  api:\n    image: shop/api:latest\n    env_file:\n    - .env\n    ports:\n    - 3000:3000\n"
files:
  .env: 'PORT=3000

    JWT_SECERT=dev-only-value

    '
