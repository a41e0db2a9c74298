"""The ctypes declarations agree with libckpt.h, and a wrong library is refused."""

import ctypes
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from libckpt._native import constants, library, structs

INCLUDE = Path(__file__).parents[2] / "include"
HEADER = re.sub(r"/\*.*?\*/", "", (INCLUDE / "libckpt.h").read_text(), flags=re.S)
SCALARS = {
    "void": None,
    "int32_t": ctypes.c_int32,
    "ckpt_status": ctypes.c_int32,
    "ckpt_dtype": ctypes.c_int32,
    "uint32_t": ctypes.c_uint32,
    "int64_t": ctypes.c_int64,
    "uint64_t": ctypes.c_uint64,
    "double": ctypes.c_double,
}
POINTERS = (ctypes.c_void_p, ctypes.c_char_p, ctypes.py_object, ctypes._Pointer)


def compile_c(tmp_path, source, *flags):
    (tmp_path / "probe.c").write_text(source)
    command = [os.environ.get("CC", "cc"), f"-I{INCLUDE}", *flags, "probe.c", "-o", "probe.out"]
    subprocess.run(command, cwd=tmp_path, check=True)
    return tmp_path / "probe.out"


def declared(c_name):
    return getattr(structs, c_name.removeprefix("ckpt_").title().replace("_", ""))


def agrees(declaration, ctype):
    if "[" in declaration:
        return issubclass(ctype, ctypes.Array)
    if "*" in declaration:
        return issubclass(ctype, POINTERS)
    name = declaration.split()[0]
    return ctype is (declared(name) if name.endswith("_fn") else SCALARS[name])


def signature_agrees(result, parameters, ctypes_in_order):
    parts = [result] + ([] if parameters == "void" else parameters.split(","))
    return len(parts) == len(ctypes_in_order) and all(map(agrees, parts, ctypes_in_order))


def test_every_function_is_declared_with_its_signature():
    functions = re.findall(
        r"^CKPT_(?:API|CHECKED) ([^(]*?)(ckpt_\w+)\((.*?)\);", HEADER, re.S | re.M
    )
    assert {name for _, name, _ in functions} == set(library.PROTOTYPES)
    for result, name, parameters in functions:
        assert signature_agrees(result, parameters, library.PROTOTYPES[name]), name


def test_every_callback_is_declared_with_its_signature():
    callbacks = re.findall(r"typedef (\w+) \(\*(\w+)\)\((.*?)\);", HEADER, re.S)
    assert callbacks
    for result, name, parameters in callbacks:
        ours = declared(name)
        assert signature_agrees(result, parameters, (ours._restype_, *ours._argtypes_)), name


def test_structs_and_constants_are_the_compilers(tmp_path):
    claims = []
    for name, body in re.findall(r"typedef struct (\w+) \{(.*?)\}", HEADER, re.S):
        ours = declared(name)
        fields = dict(field for base in ours.__mro__ for field in vars(base).get("_fields_", ()))
        claims.append(f"sizeof({name}) == {ctypes.sizeof(ours)}")
        for declaration in body.split(";")[:-1]:
            field = re.search(r"(\w+)(\[\d+\])?$", declaration)[1]
            assert agrees(declaration, fields.pop(field)), declaration
            claims.append(f"offsetof({name}, {field}) == {getattr(ours, field).offset}")
        assert not fields
    names = set(re.findall(r"CKPT_(\w+) (?:=\s+)?-?\d", HEADER))
    assert names == {name for name in vars(constants) if name.isupper()}
    claims += [f"CKPT_{name} == {getattr(constants, name)}" for name in names]
    checks = "".join(f'_Static_assert({claim}, "{claim}");\n' for claim in claims)
    compile_c(tmp_path, f"#include <stddef.h>\n#include <libckpt.h>\n{checks}", "-c")


def import_failure(path):
    environment = {**os.environ, "CKPT_LIBRARY": str(path)}
    command = [sys.executable, "-c", "import libckpt._native"]
    return subprocess.run(command, env=environment, capture_output=True, text=True).stderr


@pytest.mark.parametrize("version", ["99.1.0", "0.0.9"])
def test_another_version_of_the_library_is_refused(tmp_path, version):
    source = f'const char *ckpt_version(void) {{ return "{version}"; }}'
    message = import_failure(compile_c(tmp_path, source, "-shared", "-fPIC"))
    assert "ImportError" in message and version in message and library.VERSION in message


def test_a_missing_library_is_an_import_error(tmp_path):
    message = import_failure(tmp_path / "absent.so")
    assert "ImportError" in message and "absent.so" in message and "CKPT_LIBRARY" in message
