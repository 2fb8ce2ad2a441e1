program: Redis 8.8.0
fault: maxmemory-policy is allkeys_lru instead of allkeys-lru.
remedy: Correct line 3 of redis.conf.
exit_code: 1
expected:
- maxmemory-policy
source: null
service: redis
compose: |
  services:
    redis:
      image: redis:8
      command: redis-server /etc/redis/redis.conf
      volumes:
      - ./redis.conf:/etc/redis/redis.conf
files:
  redis.conf: |
    port 6379
    appendonly yes
    maxmemory-policy allkeys_lru
