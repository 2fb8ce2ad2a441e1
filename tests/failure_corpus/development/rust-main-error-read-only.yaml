program: Rust 1.95.0
fault: /data is mounted read-only.
remedy: Remove :ro from the /data volume.
exit_code: 1
expected:
- - Read-only file system
  - ReadOnlyFilesystem
source: null
service: api
compose: "services:\n  api:\n    image: shop/api:latest\n    ports:\n    - 8080:8080\n    volumes:\n    - ./data:/data:ro\n"
