program: PHP 8.2 built-in server
fault: The phpredis extension is not installed, so every request fails.
remedy: Install the redis extension in the image.
exit_code: null
expected:
- Redis
- not found
source: index.php:3
service: api
compose: "services:\n  api:\n    image: shop/api:latest\n    environment:\n      REDIS_HOST: redis\n    ports:\n    - 8080:8080\n    depends_on:\n    - redis\n  redis:\n    image: redis:7\n"
