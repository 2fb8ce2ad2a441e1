program: Node.js 24
fault: CATALOG_URL uses the published port 8081 instead of the container port 8080.
remedy: Use http://catalog:8080.
exit_code: 1
expected:
- ECONNREFUSED
- '8081'
source: null
service: api
compose: "services:\n  api:\n    image: shop/api:latest\n    environment:\n      CATALOG_URL: http://catalog:8081\n    ports:\n    - 3000:3000\n    depends_on:\n    - catalog\n  catalog:\n    image: shop/catalog:latest\n\
  \    expose:\n    - '8080'\n    ports:\n    - 8081:8080\n"
