"""`python -m libckpt convert`: `ckpt convert`, for TensorFlow's checkpoints and hf:// too."""

import argparse
import json
import logging
import os
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from ._native.errors import Error, invalid
from ._native.escapes import escaped
from ._restore.transforms import convert

_FAILED, _USAGE = 1, 2

_DESCRIPTION = """\
Like `ckpt convert`, which reads safetensors and the files of torch, NumPy and
Paddle, but SRC may also be hf://ORG/NAME or a TensorFlow checkpoint. No code
from the file is run."""
_EXAMPLES = """\
examples:
  python -m libckpt convert old-model new-model --dtype bf16
  python -m libckpt convert last.ckpt model.safetensors --rename net.="""

# Each flag that takes one value, as the help shows it.
_FLAGS = {
    "--rules": ("FILE", "take rules from this JSON file as well"),
    "--item": ("NAME", "the item of a checkpoint, or a top-level entry of a file"),
    "--dtype": ("T", "cast floats to f64, f32, f16 or bf16"),
    "--max-shard-size": ("S", "split into shards of this size, such as 5GB"),
    "--threads": ("N", "I/O threads (default: $CKPT_THREADS or by the CPUs)"),
    "--io": ("MODE", "auto, direct or buffered (default: $CKPT_IO or auto)"),
}
_REPEATED_FLAGS = {
    "--skip": ("P", "leave out the names that match this pattern"),
    "--only": ("P", "leave out the names that match no such pattern"),
    "--rename": ("OLD=NEW", "replace the part of a name that OLD matches"),
    "--exclude": ("P", "leave out the files that match this pattern"),
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise invalid(f"{message}; see `python -m libckpt convert --help`")


def _parser() -> _Parser:
    parser = _Parser(
        prog="python -m libckpt",
        usage="%(prog)s convert SRC DEST [options]",
        description=_DESCRIPTION,
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
        add_help=False,
    )
    parser.add_argument("command", choices=["convert"], help=argparse.SUPPRESS)
    parser.add_argument("source", metavar="SRC", help=argparse.SUPPRESS)
    parser.add_argument("destination", metavar="DEST", help=argparse.SUPPRESS)
    for flag, (value, text) in (_REPEATED_FLAGS | _FLAGS).items():
        parser.add_argument(flag, action="append", default=[], metavar=value, help=text)
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("-h", "--help", action="store_true", help="show this help")
    return parser


def _single(flag: str, values: list[str]) -> str | None:
    if len(set(values)) > 1:
        raise invalid(f"{flag} is given two values; keep one")
    return values[0] if values else None


def _renames(pairs: list[str]) -> dict[str, str]:
    renames: dict[str, str] = {}
    for old, equals, new in (pair.partition("=") for pair in pairs):
        if not old or not equals or renames.setdefault(old, new) != new:
            raise invalid(f'--rename takes one OLD=NEW for each OLD, not "{old}{equals}{new}"')
    return renames


def _convert(arguments: argparse.Namespace) -> tuple[dict[str, Any], str]:
    """Converts, and returns the result both for programs and for people."""
    keywords = {flag: flag[2:].replace("-", "_") for flag in _FLAGS}
    options: dict[str, Any] = {
        key: _single(flag, getattr(arguments, key)) for flag, key in keywords.items()
    }
    for key in ("threads", "io"):
        if (value := options.pop(key)) is not None:
            os.environ[f"CKPT_{key.upper()}"] = value
    source, destination = arguments.source, arguments.destination
    options |= {key: tuple(getattr(arguments, key)) for key in ("skip", "only", "exclude")}
    report = convert(source, destination, rename=_renames(arguments.rename), **options)
    result = {"source": source, "destination": destination, "loaded": report.loaded}
    result |= {"skipped": report.skipped, "cast": report.cast, "unmatched": report.unmatched}
    lines = [*str(report).rstrip("\n").split("\n"), f"Converted {source} to {destination}"]
    return result, "\n".join(map(escaped, lines))


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(f"libckpt: {record.getMessage()}", file=sys.stderr)


def _main(words: Sequence[str]) -> int:
    logger, parser = logging.getLogger("libckpt"), _parser()
    logger.addHandler(_StderrHandler(logging.WARNING))
    logger.propagate = False  # A framework may give the root logger a handler too.
    flags = words[: [*words, "--"].index("--")]
    as_json = "--json" in flags
    try:
        if {"-h", "--help"}.intersection(flags):
            result, text = {"help": parser.format_help()}, parser.format_help().rstrip()
        else:
            result, text = _convert(parser.parse_args(words))
    except Error as error:
        message = getattr(error, "strerror", None) or str(error)
        logger.error("%s", message)
        if as_json:
            print(json.dumps({"error": {"status": error.status, "message": message}}))
        return _USAGE if error.status == "invalid" else _FAILED
    print(json.dumps(result) if as_json else text)
    return 0


if __name__ == "__main__":
    sys.exit(_main(sys.argv[1:]))
