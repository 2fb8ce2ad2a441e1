program: ASP.NET Core 10.0.0
fault: /data belongs to root and the app runs as user 1000.
remedy: Make /data writable by user 1000.
exit_code: 134
expected:
- /data/keys
- denied
source: Program.cs:6
service: api
compose: "services:\n  api:\n    image: shop/api:latest\n    ports:\n    - 8080:8080\n    user: 1000:1000\n    volumes:\n    - ./data:/data\n"
