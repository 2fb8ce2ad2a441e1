program: uvicorn 0.58.0, fastapi 0.170.4 (Python 3.11.7)
fault: The frontend/dist folder was never built or copied into the image.
remedy: Build the frontend and copy frontend/dist into the image.
exit_code: 1
expected:
- frontend/dist
source: main.py:5
service: api
compose: |
  services:
    api:
      image: acme/api:dev
      command: uvicorn main:app --host 0.0.0.0 --port 8000
      ports:
      - 8000:8000
