program: loguru 0.8.0, openai 3.76.1 (Python 3.11.7)
fault: The model llama3.1:8b was never pulled on the model server.
remedy: Pull the model or set MODEL to one that is there.
exit_code: 1
expected:
- llama3.1:8b
- not found
source: main.py:7
service: agent
compose: |
  services:
    agent:
      image: acme/agent:dev
      command: python main.py
      environment:
        OPENAI_BASE_URL: http://ollama:11434/v1
        OPENAI_API_KEY: test-key
        MODEL: llama3.1:8b
      depends_on:
      - ollama
    ollama:
      image: ollama/ollama
      expose:
      - '11434'
