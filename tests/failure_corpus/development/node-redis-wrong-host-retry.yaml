program: Node.js 20.20.2, node-redis 4.5.1
fault: REDIS_URL names the host cache but the service is called redis.
remedy: Set REDIS_URL to redis://redis:6379.
exit_code: null
expected:
- ENOTFOUND
- cache
source: null
service: worker
compose: "services:\n  worker:\n    image: shop/worker:latest\n    environment:\n      REDIS_URL: redis://cache:6379\n    depends_on:\n    - redis\n  redis:\n    image: redis:7\n"
