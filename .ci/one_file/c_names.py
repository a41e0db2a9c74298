"""Finds what a C file declares at file scope, and renames it, without a preprocessor."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

COMMENT = r"/\*.*?\*/|//[^\n]*"
LITERAL = r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'"""
DIRECTIVE = rf"^[ \t]*\#(?:{COMMENT}|{LITERAL}|\\\n|[^\n])*"
TOKEN = re.compile(rf"({COMMENT})|({DIRECTIVE})|{LITERAL}|\w+|->|\S", re.DOTALL | re.MULTILINE)
DEFINE = re.compile(r"\s*#\s*define (\w+)(?:\(([^)]*)\))?")
TAGS = ("struct", "union", "enum")
# With a parenthesis after them, these look like the name of a function.
SPECIFIER = re.compile(r"_\w+|[A-Z][A-Z0-9_]*|alignas|static_assert")


@dataclass
class Token:
    text: str
    start: int
    before: str = ""
    after: str = ""
    inside: tuple[str, ...] = ()  # The open brackets, or the word before one that has a meaning.

    @property
    def name(self) -> str:
        """Tags have a name space of their own."""
        return f"tag {self.text}" if self.before in TAGS else self.text

    @property
    def is_member(self) -> bool:
        if self.before in (".", "->"):
            return True
        if self.inside[-1:] == ("offsetof",):
            return self.before == ","
        scopes = [bracket for bracket in self.inside if bracket != "("]
        return scopes[-1:] in (["struct"], ["union"]) and self.after in (";", ",", "[", ")", ":")


def scan(text: str, start: int, end: int) -> tuple[list[Token], list[re.Match[str]]]:
    """The tokens of the code, and the directives between them."""
    tokens: list[Token] = []
    directives: list[re.Match[str]] = []
    inside: tuple[str, ...] = ()
    for match in TOKEN.finditer(text, start, end):
        if match[2]:
            directives.append(match)
        if match[1] or match[2]:
            continue
        if match[0] in (")", "]", "}"):
            inside = inside[:-1]
        token = Token(match[0], match.start(), inside=inside)
        if tokens:
            token.before, tokens[-1].after = tokens[-1].text, token.text
        if token.text == "{":
            inside += (next((last.text for last in tokens[-2:] if last.text in TAGS), "{"),)
        elif token.text in ("(", "["):
            inside += ("offsetof" if token.before == "offsetof" else token.text,)
        tokens.append(token)
    return tokens, directives


class Declaration:
    """One at file scope: its tokens up to the semicolon, or up to the body of a function."""

    def __init__(self, head: list[Token], body: list[Token]) -> None:
        self.head, self.body = head, body
        self.words = {token.text: token for token in head if not token.inside}

    def declarators(self) -> Iterator[str]:
        """The names of its functions, variables or types."""
        in_value = False
        for token, then in zip(self.head, [*self.head[2:], None, None], strict=False):
            if not token.inside and token.text in ("=", ","):
                in_value = token.text == "="
            if in_value or not token.text.isidentifier() or token.before in TAGS:
                continue
            if token.inside == ("(",) and token.after in (")", "[") and self.is_pointer(token):
                yield token.text
            elif not token.inside and token.after == "(":
                if not SPECIFIER.fullmatch(token.text) and then and then.text != "*":
                    yield token.text
            elif not token.inside and token.after in ("[", "=", ";", ","):
                yield token.text

    def is_pointer(self, token: Token) -> bool:
        """Whether it is the name in `(*name)`, and not that of a parameter."""
        earlier = self.head[: self.head.index(token)]
        return [other for other in earlier if other.text == "("][-1].after == "*"

    def local_names(self) -> Iterator[str]:
        """Those that have no linkage, or an internal one."""
        if "static" in self.words or "typedef" in self.words:
            yield from self.declarators()
        for token in self.head:
            is_constant = token.inside[-1:] == ("enum",) and token.before in ("{", ",")
            if is_constant or (token.before in TAGS and token.after == "{"):
                yield token.name

    def parameters(self) -> set[str]:
        return {
            token.text
            for token in self.head
            if self.body and token.inside == ("(",) and token.after in (",", ")")
            if token.before not in ("(", ",")
        }


def declarations(tokens: list[Token]) -> Iterator[Declaration]:
    head: list[Token] = []
    body: list[Token] = []
    for token in tokens:
        opens = token.text == "{" and token.before == ")" and not token.inside
        if body or (opens and all(other.text != "=" for other in head)):
            body.append(token)
        else:
            head.append(token)
        if not token.inside and token.text == ("}" if body else ";"):
            yield Declaration(head, body)
            head, body = [], []


class File:
    def __init__(self, text: str) -> None:
        self.text = text
        self.tokens, self.directives = scan(text, 0, len(text))
        self.declarations = list(declarations(self.tokens))
        self.tags = {token.name for token in self.tokens if token.before in TAGS}
        self.macros = [found[1] for line in self.directives if (found := DEFINE.match(line[0]))]

    def local_names(self) -> set[str]:
        return {name for each in self.declarations for name in each.local_names()}

    def uses(self) -> Iterator[Token]:
        """The tokens that may mean a name of file scope. Messages quote parameters' names."""
        for each in self.declarations:
            hidden = each.parameters()
            yield from (token for token in each.head + each.body if token.name not in hidden)
        for line in self.directives:
            if found := DEFINE.match(line[0]):
                hidden = set(re.findall(r"\w+", found[2] or ""))
                tokens, _ = scan(self.text, line.start() + found.start(1), line.end())
                yield from (token for token in tokens if token.name not in hidden)

    def edited(self, prefixes: Mapping[str, str], edits: list[tuple[int, int, str]]) -> str:
        """The text with these names prefixed, and these spans replaced."""
        edits = edits + [
            (token.start, token.start, prefixes[token.name])
            for token in self.uses()
            if token.name in prefixes and not token.is_member
        ]
        pieces, position = [], 0
        for start, end, replacement in sorted(edits, key=lambda edit: edit[0]):
            pieces += [self.text[position:start], replacement]
            position = end
        return "".join(pieces) + self.text[position:]
