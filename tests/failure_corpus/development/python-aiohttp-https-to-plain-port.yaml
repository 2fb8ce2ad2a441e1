program: aiohttp 3.14.5 (Python 3.11.7)
fault: SEARCH_URL uses https but the service speaks plain HTTP.
remedy: Use http://search:9200.
exit_code: 1
expected:
- search:9200
- - WRONG_VERSION_NUMBER
  - wrong version number
source: main.py:8
service: api
compose: |
  services:
    api:
      image: acme/api:dev
      command: python main.py
      ports:
      - 8080:8080
      environment:
        SEARCH_URL: https://search:9200
      depends_on:
      - search
    search:
      image: acme/search:dev
      expose:
      - '9200'
