program: Node.js 20.20.2, axios 1.2.1
fault: CATALOG_URL names catalog-service but the service is catalog.
remedy: Use http://catalog:8080.
exit_code: 1
expected:
- ENOTFOUND
- catalog-service
source: null
service: api
compose: "services:\n  api:\n    image: shop/api:latest\n    environment:\n      CATALOG_URL: http://catalog-service:8080\n    ports:\n    - 3000:3000\n    depends_on:\n    - catalog\n  catalog:\n    image:\
  \ shop/catalog:latest\n    expose:\n    - '8080'\n"
