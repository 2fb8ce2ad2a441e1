program: Rust 1.95.0
fault: WORKERS is empty, and parsing it is unwrapped.
remedy: Set WORKERS to a number.
exit_code: 101
expected:
- ParseIntError
source: main.rs:6
service: api
compose: "services:\n  api:\n    image: shop/api:latest\n    environment:\n      WORKERS: ''\n      RUST_BACKTRACE: '1'\n    ports:\n    - 8080:8080\n"
