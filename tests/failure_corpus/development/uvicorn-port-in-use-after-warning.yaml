program: uvicorn 0.58.0, fastapi 0.170.4 (Python 3.11.7)
fault: The metrics server takes port 8000 before uvicorn; the earlier sentry_sdk traceback is harmless.
remedy: Set METRICS_PORT to another port.
exit_code: 3
expected:
- '8000'
- already in use
source: null
service: api
compose: |
  services:
    api:
      image: acme/api:dev
      command: python main.py
      ports:
      - 8000:8000
      environment:
        METRICS_PORT: '8000'
