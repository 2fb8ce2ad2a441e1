program: Ruby 3.1.2, Puma 5.6.5, Sinatra 3.0.5
fault: SESSION_SECRET is not set.
remedy: Set SESSION_SECRET.
exit_code: 1
expected:
- SESSION_SECRET
source: app.rb:3
service: api
compose: "services:\n  api:\n    image: shop/api:latest\n    environment:\n      RACK_ENV: production\n    ports:\n    - 9292:9292\n"
