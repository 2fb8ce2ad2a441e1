program: uvicorn 0.58.0, openai 3.76.1 (Python 3.11.7)
fault: OPENAI_API_KEY is still the placeholder value.
remedy: Set a valid OPENAI_API_KEY in .env.
exit_code: 3
expected:
- Incorrect API key
source: main.py:11
service: agent
compose: |
  services:
    agent:
      image: acme/agent:dev
      command: uvicorn main:app --host 0.0.0.0 --port 8000
      ports:
      - 8000:8000
      environment:
        OPENAI_BASE_URL: http://llm:4000/v1
      depends_on:
      - llm
      env_file:
      - .env
    llm:
      image: acme/llm-gateway:1
      expose:
      - '4000'
files:
  .env: |
    OPENAI_API_KEY=changeme
