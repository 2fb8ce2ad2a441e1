program: OpenJDK 17, SnakeYAML 1.33
fault: application.yml is indented with a tab on line 3.
remedy: Indent application.yml with spaces.
exit_code: 1
expected:
- TAB
source: App.java:17
service: api
compose: "services:\n  api:\n    image: shop/api:latest\n    ports:\n    - 8080:8080\n    volumes:\n    - ./application.yml:/app/application.yml\n"
files:
  application.yml: "server:\n  port: 8080\n\thost: 0.0.0.0\n"
