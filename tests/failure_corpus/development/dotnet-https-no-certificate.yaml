program: ASP.NET Core 10.0.0
fault: ASPNETCORE_URLS asks for HTTPS but no certificate is configured.
remedy: Use an http URL or mount a certificate.
exit_code: 134
expected:
- certificate
source: Program.cs:3
service: api
compose: "services:\n  api:\n    image: shop/api:latest\n    environment:\n      ASPNETCORE_URLS: https://+:8443\n    ports:\n    - 8080:8080\n"
