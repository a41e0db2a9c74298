#!/usr/bin/env python3
"""Records the public API in baseline/, unless that would take back anything recorded there.

The baseline describes a library of empty functions, made from the header and the version script.
So it holds the public types alone, and nothing of the C library or of the machine.
"""

import argparse
import os
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
HEADERS = [ROOT / "include/libckpt.h", ROOT / "include/libckpt/store.h"]
VERSION_SCRIPT = ROOT / "lib/libckpt.map"
BASELINE = ROOT / "tests/abi/baseline"

CC = [*shlex.split(os.environ.get("CC", "cc")), "-std=c11"]
PROTOTYPE = re.compile(r"^CKPT_(?:API|CHECKED) ([^(]*?)(ckpt_\w+)\((.*?)\);", re.S | re.M)
PREAMBLE = """\
/* What libckpt.so.1 promises where pointers have 64 bits. tests/abi/baseline.py writes this. */
#include <stddef.h>

#define SIZE(type, bytes) _Static_assert(sizeof(type) == (bytes), "size of " #type);
#define VALUE(name, value) _Static_assert((name) == (value), "value of " #name);
#define TYPE(name, ...) \\
    _Static_assert(__builtin_types_compatible_p(__typeof__(name), __VA_ARGS__), "type of " #name);
#define FIELD(type, name, offset, ...) \\
    _Static_assert(offsetof(type, name) == (offset), "offset of " #type "." #name); \\
    TYPE(((type *)0)->name, __VA_ARGS__)

"""


def output(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def public_header():
    """All of the public headers as one."""
    return "".join(header.read_text() for header in HEADERS).replace("#include <libckpt.h>", "")


def uncommented(header):
    return re.sub(r"/\*.*?\*/", "", header, flags=re.S)


def build_stub(header, version_script, folder):
    code = PROTOTYPE.sub(lambda found: found[0][:-1] + " { for (;;); }", uncommented(header))
    (folder / "stub.c").write_text(code)
    (folder / "stub.map").write_text(version_script)
    # Without debug information abidiff compares only names. Each function needs its own address.
    flags = ["-gdwarf-4", "-O0", "-ffreestanding", "-nostdlib", "-shared", "-fPIC"]
    linking = "-Wl,--version-script=stub.map,-soname,libckpt.so.1"
    output(*CC, *flags, linking, "stub.c", "-o", "stub.so", cwd=folder)
    return folder / "stub.so"


def describe(library):
    leave_out = ["architecture", "corpus-path", "comp-dir-path", "elf-needed", "show-locs"]
    return output(
        "abidw", *(f"--no-{each}" for each in leave_out), "--type-id-style", "hash", library
    )


def differences(library, baseline):
    """abidiff's report, or "" if it finds none. Its suppressions would let a swapped field pass."""
    flags = ["--no-architecture", "--no-default-suppression"]
    result = subprocess.run(
        ["abidiff", *flags, baseline / "libckpt.abi", library], capture_output=True, text=True
    )
    if result.returncode not in (0, 4, 12):
        raise RuntimeError(f"abidiff could not compare: {result.stderr}")
    return result.stdout if result.returncode else ""


def types_of(parameters):
    return ", ".join(re.sub(r"(?<=[ *])\w+$", "", p.strip()).strip() for p in parameters.split(","))


def claims_of(header):
    """Each assertion, and the expression whose value goes in place of its %lld."""
    code = uncommented(header)
    for name in re.findall(r"\b(CKPT_\w+)\s+=", code):
        yield f"VALUE({name}, %lld)", name
    for meaning, name in re.findall(r"^typedef (\w+) (\w+);", code, re.M):
        yield f"TYPE({name}, {meaning})", "0"
    for result, name, parameters in re.findall(r"typedef (\w+) \(\*(\w+)\)\((.*?)\);", code, re.S):
        yield f"TYPE({name}, {result} (*)({types_of(parameters)}))", "0"
    for struct, body in re.findall(r"typedef struct (\w+) \{(.*?)\}", code, re.S):
        yield f"SIZE({struct}, %lld)", f"sizeof({struct})"
        for field in body.split(";")[:-1]:
            kind, name, extent = re.fullmatch(r"\s*(.*?)\s*(\w+)(\[\d+\]|)", field, re.S).groups()
            yield f"FIELD({struct}, {name}, %lld, {kind}{extent})", f"offsetof({struct}, {name})"
    for result, name, parameters in PROTOTYPE.findall(code):
        yield f"TYPE({name}, {result}({types_of(parameters)}))", "0"


def assertions_of(header, folder):
    calls = "".join(
        f'printf("{" ".join(claim.split())}\\n", (long long){value});\n'
        for claim, value in claims_of(header)
    )
    program = f"#include <stddef.h>\n#include <stdio.h>\n{header}\nint main(void) {{\n{calls}}}\n"
    output(*CC, "-w", "-xc", "-", "-o", folder / "claims", input=program)
    return PREAMBLE + output(folder / "claims")


def violations(header, assertions):
    """What the compiler says against `header`, or ""."""
    command = [*CC, "-fsyntax-only", "-xc", "-"]
    result = subprocess.run(command, input=header + assertions, capture_output=True, text=True)
    return result.stderr if result.returncode else ""


def symbols_of(description):
    return set(re.findall(r"<elf-symbol name='(\w+)' version='([^']*)'", description))


def breaks(header, description, baseline):
    """Why programs built against `baseline` would not work with this API, or ""."""
    promised = (baseline / "assertions.inc").read_text()
    # A struct may grow, and its fields are held in place by their own assertions.
    problems = violations(header, promised.replace("sizeof(type) ==", "sizeof(type) >="))
    released, now = symbols_of((baseline / "libckpt.abi").read_text()), symbols_of(description)
    return problems + "".join(f"{name}@{node} is gone\n" for name, node in sorted(released - now))


def record(header, version_script, baseline, anew=False):
    """Rewrites `baseline` and gives "", or else leaves it and gives the reasons."""
    with tempfile.TemporaryDirectory() as folder:
        description = describe(build_stub(header, version_script, Path(folder)))
        assertions = assertions_of(header, Path(folder))
    if not anew and (reasons := breaks(header, description, baseline)):
        return reasons
    baseline.mkdir(exist_ok=True)
    (baseline / "libckpt.abi").write_text(description)
    (baseline / "assertions.inc").write_text(assertions)
    return ""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--anew", action="store_true", help="forget the old one: for a new soname")
    anew = parser.parse_args().anew
    if reasons := record(public_header(), VERSION_SCRIPT.read_text(), BASELINE, anew):
        sys.exit(f"{reasons}\nThis would break existing programs, so the baseline is unchanged.")


if __name__ == "__main__":
    main()
