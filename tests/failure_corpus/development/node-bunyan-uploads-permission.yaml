program: Node.js 20.20.2, bunyan 2.0.5
fault: The volume /data belongs to root and the app runs as user 1000.
remedy: Make /data writable by user 1000.
exit_code: 1
expected:
- - EACCES
  - permission denied
- /data/uploads
source: server.js:7
service: api
compose: "services:\n  api:\n    image: shop/api:latest\n    environment:\n      UPLOAD_DIR: /data/uploads\n    ports:\n    - 3000:3000\n    user: 1000:1000\n    volumes:\n    - ./data:/data\n"
