program: Rust 1.95.0
fault: The loader thread panics because /models/vocab.txt is missing; main then panics on the poisoned lock.
remedy: Mount the models folder at /models.
exit_code: 101
expected:
- /models/vocab.txt
source: main.rs:10
service: api
compose: "services:\n  api:\n    image: shop/api:latest\n    ports:\n    - 8080:8080\n"
