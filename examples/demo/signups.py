"""Import a batch of signups, with a welcome note for each from a model. The last address is bad and ends the batch."""

import asyncio
from dataclasses import dataclass

import openai

import everycall

completions = openai.AsyncOpenAI(max_retries=1).chat.completions


@dataclass
class Signup:
    name: str
    email: str
    password: str


def check_address(email):
    if "@" not in email:
        raise ValueError(f"{email!r} is not an email address")


async def write_welcome(name):
    messages = [{"role": "user", "content": f"Write a one-line welcome for {name}"}]
    reply = await completions.create(model="stand-in", messages=messages)
    return reply.choices[0].message.content


async def register(signup):
    check_address(signup.email)
    try:
        return await write_welcome(signup.name)
    except openai.APIError:
        return "Welcome!"


async def audit(count):
    await asyncio.sleep(0.05)
    return f"{count} signups received"


@everycall.entrypoint
async def import_signups(signups):
    auditing = asyncio.create_task(audit(len(signups)))
    notes = [await register(signup) for signup in signups]
    await auditing
    return notes


BATCH = [
    Signup("Ada", "ada@example.com", "tulip-1"),
    Signup("Bo", "bo@example.com", "tulip-2"),
    Signup("Cy", "cy@example.com", "tulip-3"),
    Signup("Di", "di@example.com", "tulip-4"),
    Signup("Eve", "eve.example.com", "tulip-5"),
]

if __name__ == "__main__":
    asyncio.run(import_signups(BATCH))
