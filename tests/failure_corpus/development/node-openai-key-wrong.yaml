program: Node.js 24, openai 7.5.0
fault: OPENAI_API_KEY is still the placeholder and the API rejects it.
remedy: Put a valid key in OPENAI_API_KEY.
exit_code: 1
expected:
- - Incorrect API key
  - invalid_api_key
source: agent.js:4
service: agent
compose: "services:\n  agent:\n    image: shop/agent:latest\n    env_file:\n    - .env\n    ports:\n    - 3000:3000\n    depends_on:\n    - llm\n  llm:\n    image: shop/llm:latest\n    expose:\n    - '4000'\n"
files:
  .env: 'OPENAI_BASE_URL=http://llm:4000/v1

    OPENAI_API_KEY=your-key-here

    MODEL=gpt-4o-mini

    '
