program: openai 3.76.1 (Python 3.11.7)
fault: OPENAI_API_KEY is in .env but is not passed to the container.
remedy: 'Add env_file: .env to the service.'
exit_code: 1
expected:
- OPENAI_API_KEY
source: agent.py:3
service: agent
compose: |
  services:
    agent:
      image: acme/agent:dev
      command: python main.py
      environment:
        OPENAI_BASE_URL: http://llm:4000/v1
      depends_on:
      - llm
    llm:
      image: acme/llm-gateway:1
      expose:
      - '4000'
files:
  .env: |
    OPENAI_API_KEY=test-key
