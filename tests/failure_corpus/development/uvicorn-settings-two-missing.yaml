program: uvicorn 0.58.0, pydantic-settings 2.16.4 (Python 3.11.7)
fault: JWT_SECRET and SMTP_HOST are required but are not passed to the container.
remedy: 'Add env_file: .env to the service.'
exit_code: 1
expected:
- jwt_secret
- smtp_host
source: settings.py:10
service: api
compose: |
  services:
    api:
      image: acme/api:dev
      command: uvicorn main:app --host 0.0.0.0 --port 8000
      ports:
      - 8000:8000
      environment:
        LOG_LEVEL: debug
files:
  .env: |
    JWT_SECRET=dev-only
    SMTP_HOST=mail
