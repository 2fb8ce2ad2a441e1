program: flask 3.1.3 (Python 3.11.7)
fault: The templates folder is not in the image, so the health check on / gets 500.
remedy: Copy templates/ into the image.
exit_code: null
expected:
- index.html
- TemplateNotFound
source: app.py:8
service: web
compose: |
  services:
    web:
      image: acme/web:dev
      command: flask run --debug --host 0.0.0.0
      ports:
      - 5000:5000
      healthcheck:
        test: curl -f http://127.0.0.1:5000/
        interval: 2s
