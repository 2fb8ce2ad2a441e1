program: nginx 1.22.1
fault: proxy_pass names backend but the service is api.
remedy: Use http://api:8000.
exit_code: 1
expected:
- host not found
- backend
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
      location / { proxy_pass http://backend:8000; }
    }
