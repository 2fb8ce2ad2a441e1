program: uvicorn 0.58.0, pydantic 2.14.4 (Python 3.11.7)
fault: Code written for pydantic 1 runs on pydantic 2, where BaseSettings has moved.
remedy: Import BaseSettings from pydantic_settings.
exit_code: 1
expected:
- BaseSettings
- pydantic-settings
source: config.py:1
service: api
compose: |
  services:
    api:
      image: acme/api:dev
      command: uvicorn main:app --host 0.0.0.0 --port 8000
      ports:
      - 8000:8000
