program: grpcio 1.86.1 (Python 3.11.7)
fault: RANKER_ADDR uses port 50052 but the service listens on 50051.
remedy: Use ranker:50051.
exit_code: 1
expected:
- '50052'
- refused
source: main.py:6
service: api
compose: |
  services:
    api:
      image: acme/api:dev
      command: python main.py
      environment:
        RANKER_ADDR: ranker:50052
      depends_on:
      - ranker
    ranker:
      image: acme/ranker:dev
      expose:
      - '50051'
