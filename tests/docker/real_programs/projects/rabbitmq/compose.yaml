services:
  queue:
    image: readyup-standin/rabbitmq
    # RabbitMQ keeps its data under its host name.
    hostname: queue
    volumes:
      - data:/var/lib/rabbitmq
      - ./${SETTINGS}.conf:/etc/rabbitmq/conf.d/20-ours.conf:ro
    healthcheck:
      # The usual check. If it runs before the server has made its cookie, the server cannot start.
      test: rabbitmq-diagnostics -q ping
      interval: 30s
      timeout: 30s
  api:
    image: readyup-standin/gunicorn
    command: gunicorn --chdir /api --bind 0.0.0.0:8000 app:application
    environment: [VERSION]
    volumes: ["./api:/api:ro"]
    ports: ["127.0.0.1:${PORT}:8000"]
    depends_on:
      queue: {condition: service_healthy}
volumes:
  data:
