program: Go 1.26.3, slog
fault: /data belongs to root and the service runs as user 1000; closing the unopened journal fails afterwards.
remedy: Make /data writable by user 1000.
exit_code: 1
expected:
- permission denied
- /data
source: null
service: api
compose: "services:\n  api:\n    image: shop/api:latest\n    ports:\n    - 8080:8080\n    user: 1000:1000\n    volumes:\n    - ./data:/data\n"
