program: ASP.NET Core 10.0.0
fault: appsettings.json lacks a comma.
remedy: Correct the JSON in appsettings.json.
exit_code: 134
expected:
- - appsettings.json
  - is invalid after a value
source: Program.cs:1
service: api
compose: "services:\n  api:\n    image: shop/api:latest\n    ports:\n    - 8080:8080\n    volumes:\n    - ./appsettings.json:/app/appsettings.json\n"
files:
  appsettings.json: "{\n  \"AllowedHosts\": \"*\"\n  \"Shop\": { \"Currency\": \"EUR\" }\n}\n"
