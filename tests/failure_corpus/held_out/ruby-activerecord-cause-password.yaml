program: Ruby 3.1.2, ActiveRecord 6.1.7
fault: The database password is wrong; a wrapper error hides it.
remedy: Correct the password in DATABASE_URL.
exit_code: 1
expected:
- password authentication failed
source: migrate.rb:5
service: migrate
compose: "services:\n  migrate:\n    image: shop/migrate:latest\n    env_file:\n    - .env\n    ports:\n    - 9292:9292\n    depends_on:\n    - db\n  db:\n    image: postgres:15\n    environment:\n    \
  \  POSTGRES_USER: app\n      POSTGRES_PASSWORD: s3cret-dev\n      POSTGRES_DB: shop\n"
files:
  .env: 'DATABASE_URL=postgres://app:example@db:5432/shop

    '
