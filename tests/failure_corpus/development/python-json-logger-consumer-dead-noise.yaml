program: python-json-logger 4.2.0, redis 8.2.1 (Python 3.11.7)
fault: The Redis stream and its consumer group were never created, so the consumer thread ended.
remedy: Create the group with XGROUP CREATE orders billing $ MKSTREAM.
exit_code: null
expected:
- - NOGROUP
  - consumer group
- orders
source: main.py:13
service: worker
compose: |
  services:
    worker:
      image: acme/worker:dev
      command: python main.py
      environment:
        REDIS_URL: redis://redis:6379
      depends_on:
      - redis
    redis:
      image: redis:8
