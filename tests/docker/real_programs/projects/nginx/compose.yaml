services:
  proxy:
    image: readyup-standin/nginx
    depends_on: [api]
    ports: ["127.0.0.1:${PORT}:80"]
    volumes: ["./${SITE:-site}.conf:/etc/nginx/conf.d/default.conf:ro"]
    dns: 127.0.0.1 # A name that is no service's is not looked up outside.
  api:
    image: readyup-standin/gunicorn
    command: gunicorn --chdir /api --bind 0.0.0.0:8000 app:application
    environment: [VERSION]
    volumes: ["./api:/api:ro"]
    healthcheck:
      test: wget -q -O /dev/null http://api:8000/
      interval: 5s
      retries: 12
