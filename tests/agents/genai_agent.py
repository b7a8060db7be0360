"""A google-genai chat, with automatic function calling."""

import shop
import typed_shop
from google import genai

client = genai.Client()
config = {"system_instruction": shop.SYSTEM, "tools": typed_shop.TOOLS}
chat = client.chats.create(model="gemini-2.5-flash", config=config)
if shop.STREAM:
    print("".join(chunk.text or "" for chunk in chat.send_message_stream(shop.QUESTION)))
else:
    print(chat.send_message(shop.QUESTION).text)
