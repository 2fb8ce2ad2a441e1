program: Rust 1.95.0, tracing-subscriber 0.3
fault: SHARDS is 0, so the scheduler thread divides by zero and dies.
remedy: Set SHARDS to 1 or more.
exit_code: null
expected:
- divide by zero
source: main.rs:9
service: worker
compose: "services:\n  worker:\n    image: shop/worker:latest\n    environment:\n      SHARDS: '0'\n"
