program: Node.js 24, openai 7.5.0
fault: OPENAI_BASE_URL points at localhost instead of the llm service.
remedy: Use http://llm:11434/v1.
exit_code: 1
expected:
- ECONNREFUSED
- '11434'
source: agent.js:4
service: agent
compose: "services:\n  agent:\n    image: shop/agent:latest\n    environment:\n      OPENAI_BASE_URL: http://localhost:11434/v1\n      OPENAI_API_KEY: local\n      MODEL: llama3\n    ports:\n    - 3000:3000\n\
  \    depends_on:\n    - llm\n  llm:\n    image: shop/llm:latest\n    expose:\n    - '11434'\n"
