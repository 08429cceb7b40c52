"""Ask a local server once through each API. Each function gives the text and the tokens that its SDK reported."""

import json
import sys

import anthropic
import httpx
import ollama
import openai

import everycall

url, server = sys.argv[1:]
chat, claude, native = (
    openai.OpenAI(base_url=f"{url}/v1", api_key="none"),
    anthropic.Anthropic(base_url=url, api_key="none"),
    ollama.Client(url),
)
HI = [{"role": "user", "content": "Say hello."}]


def chat_completions():
    reply = chat.chat.completions.create(model="smol", messages=HI, max_tokens=8)
    return reply.choices[0].message.content, reply.usage.prompt_tokens, reply.usage.completion_tokens


def chat_completions_streamed():
    usage = {"include_usage": True}
    events = list(
        chat.chat.completions.create(model="smol", messages=HI, max_tokens=8, stream=True, stream_options=usage)
    )
    text = "".join(event.choices[0].delta.content or "" for event in events if event.choices)
    return text, events[-1].usage.prompt_tokens, events[-1].usage.completion_tokens


def completions():
    reply = chat.completions.create(model="smol", prompt="One, two,", max_tokens=8)
    return reply.choices[0].text, reply.usage.prompt_tokens, reply.usage.completion_tokens


def responses():
    reply = chat.responses.create(model="smol", input="Say hello.", max_output_tokens=16)
    return reply.output_text, reply.usage.input_tokens, reply.usage.output_tokens


def responses_streamed():
    reply = list(chat.responses.create(model="smol", input="Say hello.", max_output_tokens=16, stream=True))[
        -1
    ].response
    return reply.output_text, reply.usage.input_tokens, reply.usage.output_tokens


def counted(reply):
    usage = reply.usage
    return reply.content[0].text, usage.input_tokens + (usage.cache_read_input_tokens or 0), usage.output_tokens


def messages():
    return counted(claude.messages.create(model="smol", messages=HI, max_tokens=8))


def messages_streamed():
    with claude.messages.stream(model="smol", messages=HI, max_tokens=8) as stream:
        return counted(stream.get_final_message())


def ollama_chat():
    reply = native.chat("smol", HI, options={"num_predict": 8})
    return reply.message.content, reply.prompt_eval_count, reply.eval_count


def ollama_generate_streamed():
    events = list(native.generate("smol", "One, two,", options={"num_predict": 8}, stream=True))
    return "".join(event.response for event in events), events[-1].prompt_eval_count, events[-1].eval_count


def llama_completion():
    reply = httpx.post(f"{url}/completion", json={"prompt": "One, two,", "n_predict": 8}, timeout=60).json()
    return reply["content"], reply["tokens_evaluated"], reply["tokens_predicted"]


def llama_completion_streamed():
    request = {"prompt": "One, two,", "n_predict": 8, "stream": True}
    events = [
        json.loads(line[5:]) for line in httpx.post(f"{url}/completion", json=request, timeout=60).iter_lines() if line
    ]
    return "".join(event["content"] for event in events), events[-1]["tokens_evaluated"], events[-1]["tokens_predicted"]


def llama_embeddings():
    return "", chat.embeddings.create(model="smol", input="Hello").usage.prompt_tokens, None


own = {
    "ollama": [ollama_chat, ollama_generate_streamed],
    "llama.cpp": [llama_completion, llama_completion_streamed, llama_embeddings],
}
for api in [
    chat_completions,
    chat_completions_streamed,
    completions,
    responses,
    responses_streamed,
    messages,
    messages_streamed,
    *own[server],
]:
    with everycall.run(f"{server} {api.__name__}"):
        everycall.tag(expected=json.dumps(api()))
