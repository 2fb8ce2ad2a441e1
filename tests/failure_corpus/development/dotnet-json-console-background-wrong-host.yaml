program: ASP.NET Core 10.0.0
fault: Catalog__Url names catalog-api but the service is catalog.
remedy: Use http://catalog:5001.
exit_code: 0
expected:
- catalog-api
source: Program.cs:8
service: api
compose: "services:\n  api:\n    image: shop/api:latest\n    environment:\n      Catalog__Url: http://catalog-api:5001\n      Logging__Console__FormatterName: json\n    ports:\n    - 8080:8080\n    depends_on:\n\
  \    - catalog\n  catalog:\n    image: shop/catalog:latest\n    expose:\n    - '5001'\n"
