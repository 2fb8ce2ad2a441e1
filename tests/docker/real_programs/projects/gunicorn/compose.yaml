services:
  web:
    build: ./app
    restart: always
    ports: ["127.0.0.1:${PORT}:8000"]
    healthcheck:
      test: wget -q -O /dev/null http://127.0.0.1:8000/
      interval: 5s
      retries: 12
