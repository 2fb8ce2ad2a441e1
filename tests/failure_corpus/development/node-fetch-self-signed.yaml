program: Node.js 20.20.2
fault: The auth service has a self-signed certificate that Node does not trust.
remedy: Mount the certificate and set NODE_EXTRA_CA_CERTS.
exit_code: 1
expected:
- - self-signed
  - SELF_SIGNED
source: index.mjs:2
service: api
compose: "services:\n  api:\n    image: shop/api:latest\n    environment:\n      OIDC_ISSUER: https://auth:8443\n    ports:\n    - 3000:3000\n    depends_on:\n    - auth\n  auth:\n    image: shop/auth:latest\n\
  \    expose:\n    - '8443'\n"
