program: uvicorn 0.58.0, fastapi 0.170.4 (Python 3.11.7)
fault: The stripe package is not installed in the image.
remedy: Add stripe to the requirements and rebuild the image.
exit_code: null
expected:
- stripe
- - No module named
  - ModuleNotFoundError
source: billing.py:3
service: api
compose: |
  services:
    api:
      image: acme/api:dev
      command: uvicorn main:app --host 0.0.0.0 --port 8000 --reload
      ports:
      - 8000:8000
