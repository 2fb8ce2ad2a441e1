program: nginx 1.22.1
fault: The certificates are not mounted.
remedy: Mount them at /etc/nginx/certs.
exit_code: 1
expected:
- /etc/nginx/certs/site.crt
source: null
service: proxy
compose: |
  services:
    proxy:
      image: nginx:1.22
      ports:
      - 80:80
      volumes:
      - ./default.conf:/etc/nginx/conf.d/default.conf:ro
files:
  default.conf: |
    server {
      listen 443 ssl;
      ssl_certificate /etc/nginx/certs/site.crt;
      ssl_certificate_key /etc/nginx/certs/site.key;
    }
