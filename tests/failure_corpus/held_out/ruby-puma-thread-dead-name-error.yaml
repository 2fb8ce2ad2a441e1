program: Ruby 3.1.2, Puma 5.6.5, Sinatra 3.0.5
fault: The cache warmer thread uses the misspelt constant PriceCahce and dies.
remedy: Correct the constant to PriceCache.
exit_code: null
expected:
- PriceCahce
source: app.rb:4
service: api
compose: "services:\n  api:\n    image: shop/api:latest\n    ports:\n    - 9292:9292\n"
