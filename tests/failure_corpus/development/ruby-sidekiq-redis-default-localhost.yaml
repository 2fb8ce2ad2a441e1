program: Ruby 3.1.2, Sidekiq 6.4.1
fault: REDIS_URL is not set, so Sidekiq uses localhost.
remedy: Set REDIS_URL to redis://redis:6379.
exit_code: 1
expected:
- '6379'
- - ECONNREFUSED
  - refused
  - Error connecting
source: null
service: worker
compose: "services:\n  worker:\n    image: shop/worker:latest\n    environment:\n      REDIS_HOST: redis\n      APP_ENV: production\n    depends_on:\n    - redis\n  redis:\n    image: redis:7\n"
