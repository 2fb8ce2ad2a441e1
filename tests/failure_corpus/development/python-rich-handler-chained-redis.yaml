program: rich 15.0.0, redis 8.2.1 (Python 3.11.7)
fault: REDIS_HOST is not set, so the app dials localhost.
remedy: Set REDIS_HOST=redis.
exit_code: 1
expected:
- localhost:6379
source: main.py:9
service: bot
compose: |
  services:
    bot:
      image: acme/bot:dev
      command: python main.py
      depends_on:
      - redis
    redis:
      image: redis:8
