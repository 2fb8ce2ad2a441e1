program: uvicorn 0.58.0, fastapi 0.170.4 (Python 3.11.7)
fault: The start-up hook assigns a local instead of the global store, so every health check crashes.
remedy: Declare global store in the start-up hook.
exit_code: null
expected:
- NoneType
- '''get'''
source: main.py:14
service: api
compose: |
  services:
    api:
      image: acme/api:dev
      command: uvicorn main:app --host 0.0.0.0 --port 8000
      ports:
      - 8000:8000
      healthcheck:
        test: curl -f http://127.0.0.1:8000/health
        interval: 2s
