program: ASP.NET Core 10.0.0
fault: The catalog service rejects the API key with 401.
remedy: Set a valid Catalog__ApiKey.
exit_code: null
expected:
- - '401'
  - Unauthorized
source: Program.cs:9
service: api
compose: "services:\n  api:\n    image: shop/api:latest\n    env_file:\n    - .env\n    ports:\n    - 8080:8080\n    depends_on:\n    - catalog\n  catalog:\n    image: shop/catalog:latest\n    expose:\n\
  \    - '5001'\n"
files:
  .env: 'Catalog__Url=http://catalog:5001

    Catalog__ApiKey=changeme

    '
