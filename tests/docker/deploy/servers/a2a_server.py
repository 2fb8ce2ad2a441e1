"""A minimal server built with the official A2A SDK, for the test of the `a2a` probe."""

import uvicorn
from a2a.server.routes import create_agent_card_routes
from a2a.types import AgentCapabilities, AgentCard, AgentInterface, AgentSkill
from starlette.applications import Starlette

card = AgentCard(
    name="echo",
    description="Repeats what it hears",
    version="1.0.0",
    capabilities=AgentCapabilities(streaming=False),
    supported_interfaces=[
        AgentInterface(url="http://a2a:9999/", protocol_binding="JSONRPC", protocol_version="1.0")
    ],
    default_input_modes=["text/plain"],
    default_output_modes=["text/plain"],
    skills=[AgentSkill(id="echo", name="Echo", description="Repeats a text", tags=["echo"])],
)
uvicorn.run(Starlette(routes=create_agent_card_routes(card)), host="0.0.0.0", port=9999)
