program: Node.js 20.20.2, winston 3.8.2, pg 8.8.0
fault: DATABASE_URL names the database shop_dev but only shop exists.
remedy: Use the database shop in DATABASE_URL.
exit_code: null
expected:
- shop_dev
- does not exist
source: null
service: worker
compose: "services:\n  worker:\n    image: shop/worker:latest\n    environment:\n      DATABASE_URL: postgres://app:s3cret-dev@db:5432/shop_dev\n    depends_on:\n    - db\n  db:\n    image: postgres:15\n\
  \    environment:\n      POSTGRES_USER: app\n      POSTGRES_PASSWORD: s3cret-dev\n      POSTGRES_DB: shop\n"
