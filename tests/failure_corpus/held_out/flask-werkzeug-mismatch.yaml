program: flask 3.1.3, werkzeug 3.1.9 (Python 3.11.7)
fault: The code imports url_parse, which Werkzeug 3 removed.
remedy: Use urllib.parse or pin Werkzeug below 3.
exit_code: 2
expected:
- url_parse
- werkzeug
source: auth.py:2
service: web
compose: |
  services:
    web:
      image: acme/web:dev
      command: flask run --host 0.0.0.0
      ports:
      - 5000:5000
