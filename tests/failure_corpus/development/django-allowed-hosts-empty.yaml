program: django 5.2.20 (Python 3.11.7)
fault: DEBUG is off and ALLOWED_HOSTS is not set.
remedy: Set ALLOWED_HOSTS for the service.
exit_code: 1
expected:
- ALLOWED_HOSTS
source: null
service: web
compose: |
  services:
    web:
      image: acme/web:dev
      command: python manage.py runserver 0.0.0.0:8000 --noreload
      ports:
      - 8000:8000
      environment:
        DEBUG: '0'
