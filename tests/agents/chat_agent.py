"""A tool loop on Chat Completions. With --stream, it uses the SDK's stream helper."""

import json

import openai
import shop


def send_request(client, messages):
    tools = [{"type": "function", "function": tool} for tool in shop.TOOLS]
    request = {"model": "gpt-5.4", "tools": tools, "messages": messages}
    if not shop.STREAM:
        return client.chat.completions.create(**request)
    options = {"include_usage": True}
    with client.chat.completions.stream(**request, stream_options=options) as stream:
        return stream.until_done().current_completion_snapshot


def run_tool_loop(client, question):
    messages = [{"role": "system", "content": shop.SYSTEM}, {"role": "user", "content": question}]
    while True:
        reply = send_request(client, messages)
        choice, usage = reply.choices[0], reply.usage
        text = choice.message.content or ""
        shop.print_reply(text, usage.prompt_tokens, usage.completion_tokens, choice.finish_reason)
        if choice.finish_reason != "tool_calls":
            return
        messages.append(choice.message)
        for call in choice.message.tool_calls:
            result, _ = shop.call_tool(call.function.name, json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})


if __name__ == "__main__":
    run_tool_loop(openai.OpenAI(), shop.QUESTION)
