program: Node.js 20.20.2, node-redis 4.5.1
fault: Redis requires a password and REDIS_URL has none.
remedy: Put the Redis password in REDIS_URL.
exit_code: 1
expected:
- - NOAUTH
  - Authentication required
source: null
service: worker
compose: "services:\n  worker:\n    image: shop/worker:latest\n    environment:\n      REDIS_URL: redis://redis:6379\n    depends_on:\n    - redis\n  redis:\n    image: redis:7\n    command: redis-server\
  \ --requirepass cache-dev-pw\n"
