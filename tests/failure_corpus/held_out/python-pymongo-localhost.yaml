program: pymongo 4.20.3 (Python 3.11.7)
fault: MONGO_URL points at localhost instead of the mongo service.
remedy: Use mongodb://mongo:27017.
exit_code: 1
expected:
- localhost:27017
source: main.py:5
service: api
compose: |
  services:
    api:
      image: acme/api:dev
      command: python main.py
      environment:
        MONGO_URL: mongodb://localhost:27017
      depends_on:
      - mongo
    mongo:
      image: mongo:7
