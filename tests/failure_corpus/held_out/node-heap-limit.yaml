program: Node.js 20.20.2
fault: The search index does not fit in the 48 MB heap set by NODE_OPTIONS.
remedy: Raise --max-old-space-size.
exit_code: 134
expected:
- - heap out of memory
  - heap limit
source: null
service: api
compose: "services:\n  api:\n    image: shop/api:latest\n    environment:\n      NODE_OPTIONS: --max-old-space-size=48\n    ports:\n    - 3000:3000\n"
