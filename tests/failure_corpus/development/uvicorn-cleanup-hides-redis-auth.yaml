program: uvicorn 0.58.0, redis 8.2.1 (Python 3.11.7)
fault: Redis requires a password and REDIS_URL has none; cleanup then fails on a client that was never made.
remedy: Put the Redis password in REDIS_URL.
exit_code: 3
expected:
- - Authentication
  - authenticated
source: main.py:13
service: api
compose: |
  services:
    api:
      image: acme/api:dev
      command: uvicorn main:app --host 0.0.0.0 --port 8000
      ports:
      - 8000:8000
      environment:
        REDIS_URL: redis://redis:6379/0
      depends_on:
      - redis
    redis:
      image: redis:8
      command: redis-server --requirepass devredis-1
