program: npm 10.8.2
fault: The dev script needs nodemon, which is not installed in the production image.
remedy: Install dev dependencies in the image or run npm start.
exit_code: 127
expected:
- nodemon
- not found
source: null
service: api
compose: "services:\n  api:\n    image: shop/api:latest\n    environment:\n      NODE_ENV: production\n    ports:\n    - 3000:3000\n    command: npm run dev\n"
