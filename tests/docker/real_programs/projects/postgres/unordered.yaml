# Nothing says that the API needs the database. It exits, and is restarted, until that answers.
services:
  db:
    image: readyup-standin/postgres
    environment: &account
      POSTGRES_USER: shop
      POSTGRES_PASSWORD: only-for-tests
    restart: always
    volumes:
      - data:/var/lib/postgresql/data
      - ./initdb:/docker-entrypoint-initdb.d:ro
  api:
    build: ./app
    command: gunicorn --chdir /app --bind 0.0.0.0:8000 app:application
    environment: *account
    restart: always
    ports: ["127.0.0.1:${PORT}:8000"]
    dns: 127.0.0.1 # Until db runs, its name is not looked up outside.
    healthcheck:
      test: wget -q -O /dev/null http://127.0.0.1:8000/
      interval: 5s
      retries: 12
volumes:
  data:
