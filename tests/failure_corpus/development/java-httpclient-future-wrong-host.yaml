program: OpenJDK 17
fault: CATALOG_URL names products, which is not a service.
remedy: Use http://catalog:8080.
exit_code: 1
expected:
- UnresolvedAddress
source: null
service: api
compose: "services:\n  api:\n    image: shop/api:latest\n    environment:\n      CATALOG_URL: http://products:8080\n    ports:\n    - 8080:8080\n    depends_on:\n    - catalog\n  catalog:\n    image: shop/catalog:latest\n\
  \    expose:\n    - '8080'\n"
