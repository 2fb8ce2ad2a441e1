program: nginx 1.22.1
fault: proxy_pass uses port 3000 but api listens on 8000, so health checks get 502.
remedy: Use http://api:8000.
exit_code: null
expected:
- '3000'
- refused
source: null
service: proxy
compose: |
  services:
    proxy:
      image: nginx:1.22
      ports:
      - 80:80
      depends_on:
      - api
      volumes:
      - ./default.conf:/etc/nginx/conf.d/default.conf:ro
      healthcheck:
        test: curl -f http://127.0.0.1/health
        interval: 1s
    api:
      image: acme/api:dev
      expose:
      - '8000'
files:
  default.conf: |
    server {
      listen 80;
      location / { proxy_pass http://api:3000; }
    }
