program: Go 1.26.3, yaml.v3
fault: workers in config.yaml is the word auto but must be a number.
remedy: Set workers to a number.
exit_code: 1
expected:
- cannot unmarshal
- auto
source: null
service: api
compose: "services:\n  api:\n    image: shop/api:latest\n    ports:\n    - 8080:8080\n    volumes:\n    - ./config.yaml:/app/config.yaml\n"
files:
  config.yaml: 'port: 8080

    workers: auto

    '
