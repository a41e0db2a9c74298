"""Prints ckpt.1, from the help of the program that CKPT names.

The page is committed, so that a build needs neither Python nor to run what it has compiled.
"""

import os
import re
import subprocess
import textwrap

HEAD = r""".\" Made from the command's help by tests/cli/man_page.py. Edit those, not this.
.TH CKPT 1 {date} "libckpt {version}" "User Commands"
.nh
.ad l
.SH NAME
ckpt \- inspect, verify, prune and export training checkpoints
.SH SYNOPSIS
.B ckpt
.I COMMAND
.RI [ ARGUMENTS ]
.RI [ FLAGS ]
.SH DESCRIPTION
{description}
A run is a folder of checkpoints, libckpt's or Hugging Face Trainer's.
Every command is safe to use beside a running trainer.
Flags go anywhere, and
.B \-\-
ends them.
The text is for people and may change; scripts should pass
.BR \-\-json ."""

TAIL = r""".SH ENVIRONMENT
.TP
.BR CKPT_THREADS ", " CKPT_IO
the defaults of
.B \-\-threads
and
.B \-\-io
.TP
.B CKPT_SINGLE_WRITER
1 stands for
.B \-\-single\-writer
.TP
.B CKPT_CACHE
the folder for the local side of runs that are named by a URL
.TP
.BR AWS_ENDPOINT_URL ", " AWS_REGION ", " AWS_PROFILE " and the keys"
as for the AWS tools, for s3:// URLs
.SH EXIT STATUS
{statuses}
.SH SEE ALSO
In libckpt's doc/reference folder, cli.md has the details and the JSON fields,
retention.md and sweeps.md the rules of deletion,
remote.md and stores.md the URLs,
and restoring.md the patterns."""

DATE = "2027-01-01"


def ask(*arguments):
    command = [os.environ["CKPT"], *arguments]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def escape(text):
    text = text.replace("\\", r"\e").replace("-", r"\-")
    return re.sub(r"^(?=[.'])", r"\\&", text, flags=re.M)


def prose(text):
    return "\n".join(map(escape, textwrap.wrap(text, 66, break_on_hyphens=False)))


def verbatim(text):
    return "\n".join([".RS 4", ".nf", escape(textwrap.dedent(text).rstrip()), ".fi", ".RE"])


def paragraphs(text):
    """Fills the text, but keeps its indented lines as they are."""
    for part in filter(str.strip, re.split(r"((?:^ .*\n)+)", text, flags=re.M)):
        yield verbatim(part) if part.startswith(" ") else prose(part)


def section(help_text, title):
    return re.search(rf"^{title}:\n((?: .*\n)+)", help_text, re.M)[1]


def table(help_text, title):
    """The terms of a section with their meanings, which may start on the next line."""
    return dict(re.findall(r"^  (\S.*?)(?:  +|\n +)(.*)", section(help_text, title), re.M))


def typeset(term):
    """Sets what is typed as it stands in bold, and the names of values in italics."""
    return re.sub(r"[^ ,]+", lambda word: emphasize(word[0]), term)


def emphasize(word):
    return rf"\f{'I' if word[0].isupper() else 'B'}{escape(word)}\fR"


def entries(meanings):
    for term, meaning in meanings.items():
        yield from (".TP", typeset(term), prose(meaning))


def command_lines(name, common_flags):
    text = ask(name, "--help")
    usage, description = re.match(r"Usage: (.*?) \[FLAGS\]\n\n(.*?)\nFlags:", text, re.S).groups()
    flags = {term: what for term, what in table(text, "Flags").items() if term not in common_flags}
    yield from (f".SS {usage}", *paragraphs(description), *entries(flags))
    yield from (".PP", "Examples:", verbatim(section(text, "Examples")))


def lines():
    overview = ask("--help")
    version = ".".join(ask("--version").split()[1].split(".")[:2])
    yield HEAD.format(date=DATE, version=version, description=prose(overview.split("\n\n")[1]))
    commands, flags = table(overview, "Commands"), table(overview, "Flags")
    yield from entries(commands)
    yield from (".SH OPTIONS", *entries(flags), ".SH COMMANDS")
    for name in commands:
        yield from command_lines(name, flags)
    yield TAIL.format(statuses=prose(overview.split("Exit status: ")[1]))


def page():
    return "\n".join(lines()) + "\n"


if __name__ == "__main__":
    print(page(), end="")
