program: OpenJDK 17, Log4j 2.19 JsonLayout
fault: The keystore /run/secrets/keystore.p12 is not mounted.
remedy: Mount the keystore at the path in KEYSTORE.
exit_code: 1
expected:
- keystore.p12
source: App.java:16
service: gateway
compose: "services:\n  gateway:\n    image: shop/gateway:latest\n    environment:\n      KEYSTORE: /run/secrets/keystore.p12\n    ports:\n    - 8080:8080\n"
