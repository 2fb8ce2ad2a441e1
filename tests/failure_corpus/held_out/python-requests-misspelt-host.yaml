program: requests 2.34.2 (Python 3.11.7)
fault: CATALOG_URL names catalogue but the service is catalog; a wrapper hides it.
remedy: Use http://catalog:8080.
exit_code: 1
expected:
- catalogue
- - resolve
  - name resolution
source: catalog.py:11
service: api
compose: |
  services:
    api:
      image: acme/api:dev
      command: python main.py
      environment:
        CATALOG_URL: http://catalogue:8080
      depends_on:
      - catalog
    catalog:
      image: acme/catalog:dev
      expose:
      - '8080'
