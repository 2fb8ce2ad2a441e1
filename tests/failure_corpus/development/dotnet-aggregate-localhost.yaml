program: ASP.NET Core 10.0.0
fault: Catalog__Url points at localhost instead of the catalog service.
remedy: Use http://catalog:5001.
exit_code: 134
expected:
- refused
- '5001'
source: Program.cs:6
service: api
compose: "services:\n  api:\n    image: shop/api:latest\n    environment:\n      Catalog__Url: http://localhost:5001\n    ports:\n    - 8080:8080\n    depends_on:\n    - catalog\n  catalog:\n    image:\
  \ shop/catalog:latest\n    expose:\n    - '5001'\n"
