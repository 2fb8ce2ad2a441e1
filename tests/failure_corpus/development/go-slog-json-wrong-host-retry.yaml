program: Go 1.26.3, slog
fault: REDIS_ADDR names redis-cache but the service is redis.
remedy: Set REDIS_ADDR to redis:6379.
exit_code: null
expected:
- redis-cache
- no such host
source: null
service: worker
compose: "services:\n  worker:\n    image: shop/worker:latest\n    environment:\n      REDIS_ADDR: redis-cache:6379\n    depends_on:\n    - redis\n  redis:\n    image: redis:7\n"
