program: nginx 1.22.1
fault: The proxy_pass line lacks its semicolon.
remedy: Add the semicolon in default.conf.
exit_code: 1
expected:
- unexpected
- default.conf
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
    api:
      image: acme/api:dev
      expose:
      - '8000'
files:
  default.conf: |
    server {
      listen 80;
      location / {
        proxy_pass http://api:8000
      }
    }
