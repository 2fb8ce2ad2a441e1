program: uvicorn 0.58.0, cryptography 51.0.1 (Python 3.11.7)
fault: ENCRYPTION_KEY is not a valid Fernet key; the earlier tracing error is harmless.
remedy: Generate a key with Fernet.generate_key().
exit_code: 3
expected:
- Fernet key
source: vault.py:6
service: api
compose: |
  services:
    api:
      image: acme/api:dev
      command: uvicorn main:app --host 0.0.0.0 --port 8000
      ports:
      - 8000:8000
      environment:
        ENCRYPTION_KEY: change-me
