program: flask 3.1.3 (Python 3.11.7)
fault: The index file is not mounted, so the loader thread died and health stays 503.
remedy: Mount the index at /data/index.
exit_code: null
expected:
- /data/index/vectors.json
source: main.py:9
service: search
compose: |
  services:
    search:
      image: acme/search:dev
      command: python main.py
      ports:
      - 8000:8000
      healthcheck:
        test: curl -f http://127.0.0.1:8000/health
        interval: 1s
