services:
  db:
    image: readyup-standin/postgres
    command: -c work_mem=${WORK_MEM:-4MB}
    environment: &account
      POSTGRES_USER: shop
      POSTGRES_PASSWORD: only-for-tests
    volumes:
      - data:/var/lib/postgresql/data
      - ./initdb:/docker-entrypoint-initdb.d:ro
    healthcheck:
      # The usual check. It also passes for the temporary server of the first start.
      test: pg_isready -U shop
      interval: 30s
  migrate:
    build: ./app
    command: alembic --config /app/alembic.ini upgrade head
    environment: *account
    depends_on:
      db: {condition: service_healthy}
  api:
    build: ./app
    command: gunicorn --chdir /app --bind 0.0.0.0:8000 app:application
    environment: *account
    restart: always
    ports: ["127.0.0.1:${PORT}:8000"]
    depends_on:
      migrate: {condition: service_completed_successfully}
    healthcheck:
      test: wget -q -O /dev/null http://127.0.0.1:8000/
      interval: 5s
      retries: 12
volumes:
  data:
