"""A minimal server built with the official AgentCore SDK, to test the `agentcore` probe."""

from bedrock_agentcore import BedrockAgentCoreApp

app = BedrockAgentCoreApp()


@app.entrypoint
def invoke(payload):
    return payload


app.run(host="0.0.0.0")
