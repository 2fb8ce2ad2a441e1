program: ASP.NET Core 10.0.0
fault: The app targets .NET 8 but the image has only .NET 10.
remedy: Use the aspnet:8.0 image or retarget the app.
exit_code: 150
expected:
- 8.0.0
source: null
service: api
compose: "services:\n  api:\n    image: shop/api:latest\n    ports:\n    - 8080:8080\n"
