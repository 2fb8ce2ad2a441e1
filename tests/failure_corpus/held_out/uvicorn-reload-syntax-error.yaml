program: uvicorn 0.58.0, fastapi 0.170.4 (Python 3.11.7)
fault: A function definition in handlers.py lacks its colon.
remedy: Add the colon on line 4 of handlers.py.
exit_code: null
expected:
- - SyntaxError
  - expected ':'
source: handlers.py:4
service: api
compose: |
  services:
    api:
      image: acme/api:dev
      command: uvicorn main:app --host 0.0.0.0 --port 8000 --reload
      ports:
      - 8000:8000
