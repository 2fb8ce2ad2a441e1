program: Node.js 20.20.2, js-yaml 4.1.0
fault: The bind-mounted config.yml did not exist on the host, so it is a directory.
remedy: Create config.yml as a file on the host and recreate the container.
exit_code: 1
expected:
- - EISDIR
  - illegal operation on a directory
source: server.js:3
service: api
compose: "services:\n  api:\n    image: shop/api:latest\n    ports:\n    - 3000:3000\n    volumes:\n    - ./config.yml:/app/config.yml\n"
