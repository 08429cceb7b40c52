"""Random changes to bytes and to decoded documents."""

NUMBERS = [0, 1, -1, 2, 255, 2**31, 2**40, 2**63 - 1, -(2**63), 2**64 - 1, 0.5, -1e308]
ODD = [*NUMBERS, None, True, "", "x", "../../x", "\0", 'a"b\n', "é" * 300, [], [[]], [None], {}, {"x": 1}]


def of_bytes(draw, data, words=(b"\0", b"\xff")):
    data = bytearray(data)
    for _ in range(draw.choice((1, 1, 2, 5))):
        at, length = draw.randint(0, len(data)), draw.choice((1, 1, 2, 4, 16, 200))
        match draw.randrange(6):
            case 0:
                data[at : at + length] = draw.randbytes(length)
            case 1:
                del data[at : at + length]
            case 2:
                data[at:at] = data[draw.randint(0, len(data)) :][:length]
            case 3:
                del data[at:]
            case _:
                data[at : at + draw.randrange(2)] = draw.choice(words) * draw.choice((1, 1, 1, 2, 700))
    return bytes(data)


def of_document(draw, part, odd=ODD, inside=None):
    """The part with one thing changed somewhere in it. `inside` changes bytes, which may hold another document."""
    if isinstance(part, bytes) and inside and draw.random() < 0.9:
        return inside(draw, part)
    if not isinstance(part, list | dict) or not part or draw.random() < 0.05:
        return draw.choice(odd)
    part = part.copy()
    keys = list(part) if isinstance(part, dict) else range(len(part))
    key = max(draw.choices(keys, k=draw.randint(1, 3)), key=lambda key: isinstance(part[key], list | dict | bytes))
    if draw.random() < 0.06:
        del part[key]
    else:
        part[key] = of_document(draw, part[key], odd, inside)
    return part
