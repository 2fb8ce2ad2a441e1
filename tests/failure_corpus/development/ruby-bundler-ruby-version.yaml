program: Ruby 3.1.2, Bundler 2.3.15
fault: The Gemfile asks for Ruby 3.3.0 but the image has 3.1.2.
remedy: Use the ruby:3.3.0 base image.
exit_code: 1
expected:
- 3.1.2
- 3.3.0
source: null
service: api
compose: "services:\n  api:\n    image: shop/api:latest\n    ports:\n    - 9292:9292\n"
