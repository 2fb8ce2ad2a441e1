program: PHP 8.2
fault: A bind mount hides vendor/, so vendor/autoload.php is missing.
remedy: Run composer install in the mounted folder.
exit_code: 255
expected:
- vendor/autoload.php
source: worker.php:3
service: worker
compose: "services:\n  worker:\n    image: shop/worker:latest\n    volumes:\n    - .:/app\n"
