program: Node.js 24
fault: An ES module imports ./routes/orders without the .js extension.
remedy: Import ./routes/orders.js with its extension.
exit_code: 1
expected:
- routes/orders
source: null
service: api
compose: "services:\n  api:\n    image: shop/api:latest\n    ports:\n    - 3000:3000\n"
