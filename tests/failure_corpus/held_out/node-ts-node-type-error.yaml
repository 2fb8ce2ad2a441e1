program: Node.js 20.20.2, ts-node 10.9.1
fault: server.ts uses the property databaseURL but the type has databaseUrl.
remedy: Correct the property name in server.ts.
exit_code: 1
expected:
- databaseURL
source: server.ts:4
service: api
compose: "services:\n  api:\n    image: shop/api:latest\n    ports:\n    - 3000:3000\n"
