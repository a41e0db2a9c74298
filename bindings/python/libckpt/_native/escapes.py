"""Names come from files, and must not send control characters to a terminal."""


def escaped(text: str) -> str:
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def escaped_lines(text: str) -> str:
    return "\n".join(map(escaped, text.split("\n")))
