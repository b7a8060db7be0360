"""A tool loop on Anthropic Messages. With --stream, it uses the SDK's stream helper."""

import anthropic
import shop

TOOLS = [
    {"name": tool["name"], "description": tool["description"], "input_schema": tool["parameters"]}
    for tool in shop.TOOLS
]


def send_request(client, messages):
    request = {
        "model": "claude-sonnet-5-5",
        "max_tokens": 1024,
        "system": shop.SYSTEM,
        "tools": TOOLS,
        "messages": messages,
    }
    if not shop.STREAM:
        return client.messages.create(**request)
    with client.messages.stream(**request) as stream:
        return stream.get_final_message()


def run_tool_loop(client, messages):
    """Appends to `messages` until a reply has no tool calls, and returns that reply's text."""
    while True:
        reply = send_request(client, messages)
        text = "".join(block.text for block in reply.content if block.type == "text")
        shop.print_reply(
            text, reply.usage.input_tokens, reply.usage.output_tokens, reply.stop_reason
        )
        messages.append({"role": "assistant", "content": reply.content})
        if reply.stop_reason != "tool_use":
            return text
        results = [execute_tool_call(block) for block in reply.content if block.type == "tool_use"]
        messages.append({"role": "user", "content": results})


def execute_tool_call(call):
    result, is_error = shop.call_tool(call.name, call.input)
    return {"type": "tool_result", "tool_use_id": call.id, "content": result, "is_error": is_error}


if __name__ == "__main__":
    run_tool_loop(anthropic.Anthropic(), [{"role": "user", "content": shop.QUESTION}])
