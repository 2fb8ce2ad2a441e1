program: gunicorn 27.0.1, redis 8.2.1 (Python 3.11.7)
fault: REDIS_URL names the host cache but the service is called redis, so workers wait until gunicorn kills them.
remedy: Use redis as the host in REDIS_URL.
exit_code: null
expected:
- cache:6379
source: null
service: web
compose: |
  services:
    web:
      image: acme/web:dev
      command: gunicorn -b 0.0.0.0:8000 --timeout 3 app:app
      ports:
      - 8000:8000
      environment:
        REDIS_URL: redis://cache:6379/0
      depends_on:
      - redis
    redis:
      image: redis:8
