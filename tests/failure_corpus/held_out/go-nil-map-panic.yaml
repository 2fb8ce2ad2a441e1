program: Go 1.26.3
fault: The handlers map is never initialised.
remedy: Create the map with make before registering handlers.
exit_code: 2
expected:
- nil map
source: main.go:8
service: worker
compose: "services:\n  worker:\n    image: shop/worker:latest\n"
