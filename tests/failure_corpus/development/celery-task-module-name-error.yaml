program: celery 5.7.0 (Python 3.11.7)
fault: reports.py uses timedelta without importing it.
remedy: Import timedelta from datetime in reports.py.
exit_code: 1
expected:
- timedelta
- not defined
source: reports.py:3
service: worker
compose: |
  services:
    worker:
      image: acme/worker:dev
      command: celery -A tasks worker -c 1 -l info
      environment:
        CELERY_BROKER_URL: redis://redis:6379/0
      user: 1000:1000
      depends_on:
      - redis
    redis:
      image: redis:8
