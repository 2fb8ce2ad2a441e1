program: Python 3.11.7
fault: The app writes its cache under /app, which is read-only; the exit hook then fails too.
remedy: Mount a writable volume at /app/.cache.
exit_code: 1
expected:
- Read-only file system
- /app/.cache
source: main.py:11
service: embedder
compose: |
  services:
    embedder:
      image: acme/embedder:dev
      command: python main.py
      read_only: true
