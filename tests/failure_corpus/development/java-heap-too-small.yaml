program: OpenJDK 17
fault: The heap limit of 32 MB is too small for the price cache.
remedy: Raise -Xmx in JAVA_TOOL_OPTIONS.
exit_code: 1
expected:
- - OutOfMemoryError
  - heap space
source: App.java:19
service: api
compose: "services:\n  api:\n    image: shop/api:latest\n    environment:\n      JAVA_TOOL_OPTIONS: -Xmx32m\n    ports:\n    - 8080:8080\n"
