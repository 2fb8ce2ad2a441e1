program: Node.js 24
fault: package.json has type module but server.js uses require.
remedy: Use import, or rename the file to .cjs.
exit_code: 1
expected:
- require is not defined
source: server.js:2
service: api
compose: "services:\n  api:\n    image: shop/api:latest\n    ports:\n    - 3000:3000\n"
