program: celery 5.7.0, redis 8.2.1 (Python 3.11.7)
fault: Compose sets only REDIS_URL, so the app falls back to its localhost default for the broker.
remedy: Set CELERY_BROKER_URL=redis://redis:6379/0.
exit_code: null
expected:
- localhost:6379
source: null
service: worker
compose: |
  services:
    worker:
      image: acme/worker:dev
      command: celery -A tasks worker -c 1 -l info
      environment:
        REDIS_URL: redis://redis:6379/0
      user: 1000:1000
      depends_on:
      - redis
    redis:
      image: redis:8
