program: ASP.NET Core 10.0.0
fault: IOrderRepository is not registered for dependency injection.
remedy: Register an implementation of IOrderRepository.
exit_code: 134
expected:
- IOrderRepository
source: Program.cs:3
service: api
compose: "services:\n  api:\n    image: shop/api:latest\n    environment:\n      ASPNETCORE_ENVIRONMENT: Development\n    ports:\n    - 8080:8080\n"
