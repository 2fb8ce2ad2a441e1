program: ASP.NET Core 10.0.0
fault: The variable has one underscore, so the connection string Default is not found.
remedy: Rename it to ConnectionStrings__Default.
exit_code: 134
expected:
- Connection string
- Default
source: Program.cs:2
service: api
compose: "services:\n  api:\n    image: shop/api:latest\n    environment:\n      ConnectionStrings_Default: Host=db;Database=shop\n    ports:\n    - 8080:8080\n    depends_on:\n    - db\n  db:\n    image:\
  \ postgres:15\n    environment:\n      POSTGRES_USER: app\n      POSTGRES_PASSWORD: s3cret-dev\n      POSTGRES_DB: shop\n"
