program: Go 1.26.3
fault: STRIPE_API_KEY is not set.
remedy: Set STRIPE_API_KEY in .env.
exit_code: 2
expected:
- STRIPE_API_KEY
source: main.go:10
service: api
compose: "services:\n  api:\n    image: shop/api:latest\n    env_file:\n    - .env\n    ports:\n    - 8080:8080\n"
files:
  .env: 'STRIPE_KEY=placeholder

    '
