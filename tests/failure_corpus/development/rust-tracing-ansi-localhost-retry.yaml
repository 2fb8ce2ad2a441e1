program: Rust 1.95.0, tracing-subscriber 0.3
fault: REDIS_ADDR points at 127.0.0.1 instead of the redis service.
remedy: Set REDIS_ADDR to redis:6379.
exit_code: null
expected:
- refused
- '6379'
source: null
service: worker
compose: "services:\n  worker:\n    image: shop/worker:latest\n    environment:\n      REDIS_ADDR: 127.0.0.1:6379\n    depends_on:\n    - redis\n  redis:\n    image: redis:7\n"
