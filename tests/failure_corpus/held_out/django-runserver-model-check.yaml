program: django 5.2.20 (Python 3.11.7)
fault: Product.price is a DecimalField without max_digits.
remedy: Add max_digits to Product.price.
exit_code: null
expected:
- max_digits
- price
source: null
service: web
compose: |
  services:
    web:
      image: acme/web:dev
      command: python manage.py runserver 0.0.0.0:8000
      ports:
      - 8000:8000
