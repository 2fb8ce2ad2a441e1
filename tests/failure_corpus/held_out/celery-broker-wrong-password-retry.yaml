program: celery 5.7.0, redis 8.2.1 (Python 3.11.7)
fault: The password in CELERY_BROKER_URL is not the one Redis requires.
remedy: Use the Redis password in CELERY_BROKER_URL.
exit_code: null
expected:
- invalid username-password
source: null
service: worker
compose: |
  services:
    worker:
      image: acme/worker:dev
      command: celery -A tasks worker -c 1 -l info
      environment:
        CELERY_BROKER_URL: redis://:oldpass@redis:6379/0
      user: 1000:1000
      depends_on:
      - redis
    redis:
      image: redis:8
      command: redis-server --requirepass devredis-1
