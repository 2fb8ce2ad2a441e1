program: Ruby 3.1.2, Bundler 2.3.15
fault: The Gemfile lists faraday, which is not installed in the image.
remedy: Run bundle install by rebuilding the image.
exit_code: 1
expected:
- faraday
source: null
service: api
compose: "services:\n  api:\n    image: shop/api:latest\n    ports:\n    - 9292:9292\n"
