program: npm 10.8.2
fault: The command runs start:prod, which package.json does not define.
remedy: Run npm start or add the start:prod script.
exit_code: 1
expected:
- start:prod
source: null
service: api
compose: "services:\n  api:\n    image: shop/api:latest\n    ports:\n    - 3000:3000\n    user: 1000:1000\n    command: npm run start:prod\n"
