program: gunicorn 27.0.1, flask 3.1.3 (Python 3.11.7)
fault: app.py and views.py import each other.
remedy: Move cache into its own module.
exit_code: 3
expected:
- - circular import
  - partially initialized
  - cannot import name
- cache
source: views.py:2
service: web
compose: |
  services:
    web:
      image: acme/web:dev
      command: gunicorn -b 0.0.0.0:8000 -w 3 app:app
      ports:
      - 8000:8000
