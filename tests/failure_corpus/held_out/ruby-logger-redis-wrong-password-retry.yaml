program: Ruby 3.1.2, redis 4.8.0
fault: The password in REDIS_URL is wrong.
remedy: Use the password of the redis service in REDIS_URL.
exit_code: null
expected:
- - WRONGPASS
  - invalid username-password
source: worker.rb:6
service: worker
compose: "services:\n  worker:\n    image: shop/worker:latest\n    environment:\n      REDIS_URL: redis://:changeme@redis:6379\n    depends_on:\n    - redis\n  redis:\n    image: redis:7\n    command: redis-server\
  \ --requirepass cache-dev-pw\n"
