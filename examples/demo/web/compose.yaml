name: demo-web

services:
  web:
    image: ${PYTHON_IMAGE:-python:3-slim}
    command: python3 /server.py
    init: true
    volumes: ["./server.py:/server.py:ro"]
    environment:
      VERSION: ${VERSION:-1}
    ports: ["127.0.0.1:${PORT:-8080}:8000"]
    deploy: {replicas: 2}
    x-readyup:
      ready: {http: 8000}
      proxy: true
