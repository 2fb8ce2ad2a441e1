program: Rust 1.95.0, anyhow 1, toml 0.8
fault: config.toml lacks the field bucket in [storage].
remedy: Add bucket to [storage].
exit_code: 1
expected:
- missing field
- bucket
source: main.rs:8
service: api
compose: "services:\n  api:\n    image: shop/api:latest\n    environment:\n      RUST_BACKTRACE: '1'\n    ports:\n    - 8080:8080\n    volumes:\n    - ./config.toml:/app/config.toml\n"
files:
  config.toml: '[storage]

    region = "eu-west-1"

    '
