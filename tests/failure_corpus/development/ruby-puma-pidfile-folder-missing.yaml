program: Ruby 3.1.2, Puma 5.6.5
fault: The folder tmp/pids does not exist in the image.
remedy: Create tmp/pids in the image.
exit_code: 1
expected:
- tmp/pids/server.pid
source: null
service: api
compose: "services:\n  api:\n    image: shop/api:latest\n    ports:\n    - 9292:9292\n"
