program: Redis 8.8.0
fault: REDIS_PASSWORD is undefined, so --requirepass has no argument.
remedy: Define REDIS_PASSWORD in .env.
exit_code: 1
expected:
- requirepass
source: null
service: redis
compose: |
  services:
    redis:
      image: redis:8
      command: redis-server --requirepass ${REDIS_PASSWORD}
files:
  .env: |
    REDIS_PASS=devredis-1
