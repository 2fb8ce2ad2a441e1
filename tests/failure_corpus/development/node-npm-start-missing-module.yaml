program: Node.js 20.20.2, npm 10.8.2, express 4.18.2
fault: The helmet package is required but not installed in the image.
remedy: Add helmet to package.json and rebuild the image.
exit_code: 1
expected:
- helmet
source: security.js:3
service: api
compose: "services:\n  api:\n    image: shop/api:latest\n    ports:\n    - 3000:3000\n"
