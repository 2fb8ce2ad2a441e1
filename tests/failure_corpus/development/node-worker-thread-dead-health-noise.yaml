program: Node.js 20.20.2, express 4.18.2
fault: The mail worker thread dies because templates/welcome.hbs is not in the image, so readiness stays 503.
remedy: Copy the templates folder into the image.
exit_code: null
expected:
- welcome.hbs
- - ENOENT
  - no such file
source: mailer.js:2
service: api
compose: "services:\n  api:\n    image: shop/api:latest\n    ports:\n    - 3000:3000\n"
