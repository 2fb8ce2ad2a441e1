program: Ruby 3.1.2, Psych
fault: config/settings.yml is missing; the ensure block then fails on nil.
remedy: Add config/settings.yml to the image.
exit_code: 1
expected:
- settings.yml
source: worker.rb:3
service: worker
compose: "services:\n  worker:\n    image: shop/worker:latest\n"
