"""A tool loop on Responses over one WebSocket, starting with a warm-up request."""

import json

import openai
import shop


def send_request(socket, items, previous_response_id, **options):
    request = {
        "type": "response.create",
        "model": "gpt-5.4",
        "instructions": shop.SYSTEM,
        "tools": [{"type": "function", **tool} for tool in shop.TOOLS],
        "input": items,
        "previous_response_id": previous_response_id,
    }
    socket.send(request | options)
    return next(event.response for event in socket if event.type == "response.completed")


with openai.OpenAI().responses.connect() as socket:
    reply = send_request(socket, [], None, generate=False)
    items = [{"role": "user", "content": shop.QUESTION}]
    while items:
        reply, items = send_request(socket, items, reply.id), []
        for call in (item for item in reply.output if item.type == "function_call"):
            result, _ = shop.call_tool(call.name, json.loads(call.arguments))
            items.append(
                {"type": "function_call_output", "call_id": call.call_id, "output": result}
            )
    print(reply.output_text)
