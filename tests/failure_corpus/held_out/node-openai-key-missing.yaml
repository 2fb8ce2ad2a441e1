program: Node.js 20.20.2, openai 7.5.0
fault: OPENAI_API_KEY is not set.
remedy: Set OPENAI_API_KEY for the agent service.
exit_code: 1
expected:
- OPENAI_API_KEY
source: agent.js:2
service: agent
compose: "services:\n  agent:\n    image: shop/agent:latest\n    environment:\n      OPENAI_BASE_URL: http://llm:4000/v1\n      MODEL: gpt-4o-mini\n    ports:\n    - 3000:3000\n    depends_on:\n    - llm\n\
  \  llm:\n    image: shop/llm:latest\n    expose:\n    - '4000'\n"
