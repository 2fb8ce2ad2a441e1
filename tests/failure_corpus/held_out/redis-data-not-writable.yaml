program: Redis 8.8.0
fault: The data folder belongs to root while Redis runs as uid 1000.
remedy: Give uid 1000 write access to ./data.
exit_code: 1
expected:
- Permission denied
- append
source: null
service: redis
compose: |
  services:
    redis:
      image: redis:8
      user: 1000:1000
      command: redis-server --appendonly yes
      volumes:
      - ./data:/data
