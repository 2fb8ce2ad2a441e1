program: Node.js 20.20.2
fault: The app imports node:sqlite, which Node 20 does not have.
remedy: Use a Node 22 or newer base image.
exit_code: 1
expected:
- node:sqlite
source: null
service: api
compose: "services:\n  api:\n    image: shop/api:latest\n    ports:\n    - 3000:3000\n"
