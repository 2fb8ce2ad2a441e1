program: uvicorn 0.58.0, fastapi 0.170.4 (Python 3.11.7)
fault: APP_TIMEZONE is misspelt as Europe/Berln, so each worker dies on import.
remedy: Set APP_TIMEZONE=Europe/Berlin.
exit_code: null
expected:
- Europe/Berln
source: main.py:5
service: api
compose: |
  services:
    api:
      image: acme/api:dev
      command: uvicorn main:app --host 0.0.0.0 --port 8000 --workers 2
      ports:
      - 8000:8000
      environment:
        APP_TIMEZONE: Europe/Berln
