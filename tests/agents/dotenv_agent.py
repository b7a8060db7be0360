"""The Chat Completions agent, with its base URL in the working directory's .env file."""

import os

import dotenv
import openai
import shop
from chat_agent import run_tool_loop

dotenv.load_dotenv(".env")
run_tool_loop(openai.OpenAI(base_url=os.environ["OPENAI_BASE_URL"]), shop.QUESTION)
