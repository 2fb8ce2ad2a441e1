program: Node.js 24 --watch, express 4.18.2
fault: A route uses orders.list but the controller exports listOrders.
remedy: Use the exported handler name in routes.js.
exit_code: null
expected:
- requires a callback function
source: routes.js:4
service: api
compose: "services:\n  api:\n    image: shop/api:latest\n    ports:\n    - 3000:3000\n"
