program: pydantic-settings 2.16.4 (Python 3.11.7)
fault: CORS_ORIGINS is comma-separated but pydantic-settings expects JSON for a list.
remedy: Write CORS_ORIGINS as a JSON array.
exit_code: 1
expected:
- cors_origins
source: main.py:8
service: api
compose: |
  services:
    api:
      image: acme/api:dev
      command: python main.py
      environment:
        CORS_ORIGINS: http://localhost:3000,http://localhost:5173
