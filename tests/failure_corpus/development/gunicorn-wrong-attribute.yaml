program: gunicorn 27.0.1, flask 3.1.3 (Python 3.11.7)
fault: The command names wsgi:application but the object is called app.
remedy: Run gunicorn wsgi:app.
exit_code: 4
expected:
- '''application'''
- wsgi
source: null
service: web
compose: |
  services:
    web:
      image: acme/web:dev
      command: gunicorn -b 0.0.0.0:8000 wsgi:application
      ports:
      - 8000:8000
