"""A support agent that answers one question with two tools."""

import json

import openai

import everycall

completions = openai.OpenAI().chat.completions


def find_order(order_id):
    return {"order_id": order_id, "item": "kettle", "parcel": "PX-88"}


def track_parcel(parcel):
    return {"parcel": parcel, "arrives": "Thursday"}


def offer(function, parameter):
    schema = {"type": "object", "properties": {parameter: {"type": "string"}}, "required": [parameter]}
    return {"type": "function", "function": {"name": function.__name__, "parameters": schema}}


TOOLS = {"find_order": find_order, "track_parcel": track_parcel}
OFFERED = [offer(find_order, "order_id"), offer(track_parcel, "parcel")]


@everycall.entrypoint
def answer(question):
    messages = [{"role": "user", "content": question}]
    while True:
        message = completions.create(model="stand-in", messages=messages, tools=OFFERED).choices[0].message
        if not message.tool_calls:
            everycall.outcome("resolved")
            return message.content
        messages.append(message)
        for call in message.tool_calls:
            result = TOOLS[call.function.name](**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": json.dumps(result)})


if __name__ == "__main__":
    print(answer("Where is my order 1042?"))
