program: Node.js 20.20.2 --watch
fault: config.js lacks a comma between two properties.
remedy: Add the missing comma in config.js.
exit_code: null
expected:
- - SyntaxError
  - Unexpected identifier
source: config.js:3
service: api
compose: "services:\n  api:\n    image: shop/api:latest\n    ports:\n    - 3000:3000\n"
