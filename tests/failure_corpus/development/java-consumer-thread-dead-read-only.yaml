program: OpenJDK 17, logback 1.2.11
fault: The consumer thread dies because /data is mounted read-only.
remedy: Remove :ro from the /data volume.
exit_code: null
expected:
- Read-only file system
- /data
source: App.java:18
service: worker
compose: "services:\n  worker:\n    image: shop/worker:latest\n    volumes:\n    - ./data:/data:ro\n"
