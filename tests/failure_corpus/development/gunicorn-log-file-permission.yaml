program: gunicorn 27.0.1, flask 3.1.3 (Python 3.11.7)
fault: The log volume belongs to root while the container runs as uid 1000.
remedy: Give uid 1000 write access to /var/log/web.
exit_code: 1
expected:
- Permission denied
- /var/log/web
source: app.py:6
service: web
compose: |
  services:
    web:
      image: acme/web:dev
      command: gunicorn -b 0.0.0.0:8000 -w 2 "app:create_app()"
      ports:
      - 8000:8000
      user: 1000:1000
      volumes:
      - logs:/var/log/web
  volumes:
    logs: {}
