"""Policy and rules files as people type them: each works, or gets a message that says why not."""

from pathlib import Path

import pytest
from libckpt.numpy import save_file
from support import make_run, report, weights

POLICY = '{\n  "metric": "pr\u00e9cision",\n  "mode": "max",\n  "keep_last": 2\n}\n'
RULES = '{\n  "rename": {"h.0": "pr\u00e9"},\n  "strict": true,\n  "skip": ["h.1"]\n}\n'

HARMLESS = {
    "as it is": str.encode,
    "byte order mark": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "tabs and empty lines": lambda text: f"\n\n{text}\n \n".replace("  ", "\t").encode(),
    "one line": lambda text: "".join(text.split()).encode(),
    "escapes": lambda text: text.replace("\u00e9", "\\u00e9").encode(),
}
SLIPS = {
    "UTF-16": (lambda text: text.encode("utf-16"), "UTF-16"),
    "UTF-16 without a mark": (lambda text: text.encode("utf-16-le"), "not UTF-8"),
    "Windows-1252": (lambda text: text.encode("cp1252"), "not UTF-8"),
    "empty": (lambda text: b"", "is empty"),
    "trailing comma": (lambda text: text.replace("\n}", ",\n}").encode(), "the trailing comma"),
    "slashes": (lambda text: text.replace(",\n", ", // why\n").encode(), "has no comments"),
    "hash": (lambda text: f"# why\n{text}".encode(), "has no comments"),
    "single quotes": (lambda text: text.replace('"', "'").encode(), "straight double quotes"),
    "curly quotes": (lambda text: text.replace('"', "\u201c").encode(), "straight double quotes"),
    "no-break space": (lambda text: text.replace(" ", "\u00a0").encode(), "no-break space"),
    "Python": (lambda text: text.replace("{", '{"x": None,', 1).encode(), "false or null"),
    "YAML": (lambda text: b"skip: head\n", "like {"),
    "a key twice": (lambda text: (text[:-3] + "," + text[1:]).encode(), "duplicate"),
    "capitals": (lambda text: text.replace('  "', '  "X', 1).encode(), 'unknown key "X'),
}


def follow_policy(change, status=0):
    Path("typed.json").write_bytes(change(POLICY))
    run = make_run(Path("run"), {1: 0.5})
    return report("prune", run, "--policy", "typed.json", "--dry-run", status=status)


def follow_rules(change, status=0):
    Path("typed.json").write_bytes(change(RULES))
    save_file(weights(1), "m.safetensors")
    return report("convert", "m.safetensors", "out", "--rules", "typed.json", status=status)


@pytest.mark.parametrize("name", HARMLESS)
def test_the_meaning_stays(name):
    policy = follow_policy(HARMLESS[name])["policy"]
    assert (policy["metric"], policy["mode"], policy["keep_last"]) == ("pr\u00e9cision", "max", 2)
    assert follow_rules(HARMLESS[name])["loaded"] == ["pr\u00e9.weight"]


@pytest.mark.parametrize("follow", [follow_policy, follow_rules])
@pytest.mark.parametrize("name", SLIPS)
def test_the_message_names_the_file_and_the_cause(name, follow):
    change, cause = SLIPS[name]
    message = follow(change, status=2)["error"]["message"]
    assert "typed.json" in message and cause in message


@pytest.mark.parametrize("follow", [follow_policy, follow_rules])
@pytest.mark.parametrize("name", ["as it is", "byte order mark", "CRLF", "escapes"])
def test_the_message_gives_the_line_and_column(name, follow):
    def with_a_stray_colon(text):
        return HARMLESS[name](text.replace('"pr\u00e9', '"pr\u00e9":"', 1))

    column = {follow_policy: 18, follow_rules: 26}[follow] + (5 if name == "escapes" else 0)
    message = follow(with_a_stray_colon, status=2)["error"]["message"]
    assert f"typed.json: line 2, column {column}: bad JSON: expected ',' or '}}'" in message
