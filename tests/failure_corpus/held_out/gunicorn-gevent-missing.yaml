program: gunicorn 27.0.1 (Python 3.11.7)
fault: The gevent worker class is chosen but gevent is not installed.
remedy: Install gevent in the image.
exit_code: 1
expected:
- gevent
source: null
service: web
compose: |
  services:
    web:
      image: acme/web:dev
      command: gunicorn -b 0.0.0.0:8000 -k gevent app:app
      ports:
      - 8000:8000
