program: uvicorn 0.58.0 (Python 3.11.7)
fault: The command names main:app but the module is src/main.py.
remedy: Run uvicorn src.main:app.
exit_code: 3
expected:
- Could not import
- main
source: null
service: api
compose: |
  services:
    api:
      image: acme/api:dev
      command: uvicorn main:app --host 0.0.0.0 --port 8000
      ports:
      - 8000:8000
