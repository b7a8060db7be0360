"""Anthropic's tool runner, which stores the history in a server-side thread."""

import anthropic
import shop
import typed_shop

runner = anthropic.Anthropic().beta.messages.tool_runner(
    model="claude-sonnet-5-5",
    max_tokens=1024,
    system=shop.SYSTEM,
    tools=[anthropic.beta_tool(tool) for tool in typed_shop.TOOLS],
    messages=[{"role": "user", "content": shop.QUESTION}],
    stream=shop.STREAM,
)
print(runner.until_done().content[-1].text)
