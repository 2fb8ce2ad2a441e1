program: HAProxy 2.6.12
fault: default_backend names api_servers but the backend is called api.
remedy: Make the two names agree.
exit_code: 1
expected:
- api_servers
source: null
service: lb
compose: |
  services:
    lb:
      image: haproxy:2.6
      ports:
      - 8080:8080
      depends_on:
      - api
      command: haproxy -f /etc/haproxy/haproxy.cfg
      volumes:
      - ./haproxy.cfg:/etc/haproxy/haproxy.cfg:ro
    api:
      image: acme/api:dev
      expose:
      - '8000'
files:
  haproxy.cfg: |
    global
      log stdout format raw local0
    defaults
      mode http
      log global
      timeout connect 2s
      timeout client 30s
      timeout server 30s
    frontend web
      bind :8080
      default_backend api_servers
    backend api
      server a1 api:8000 check
