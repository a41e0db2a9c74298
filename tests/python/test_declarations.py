"""The ctypes declarations agree with the headers, and a wrong library is refused."""

import ctypes
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from libckpt._native import constants, library, structs

INCLUDE = Path(__file__).parents[2] / "include"
HEADERS = "".join((INCLUDE / name).read_text() for name in ("libckpt.h", "libckpt/store.h"))
HEADER = re.sub(r"/\*.*?\*/", "", HEADERS, flags=re.S)
SCALARS = {
    "void": None,
    "char": ctypes.c_char,
    "int32_t": ctypes.c_int32,
    "ckpt_status": ctypes.c_int32,
    "ckpt_dtype": ctypes.c_int32,
    "uint32_t": ctypes.c_uint32,
    "int64_t": ctypes.c_int64,
    "uint64_t": ctypes.c_uint64,
    "double": ctypes.c_double,
}


def compile_c(tmp_path, source, *flags):
    (tmp_path / "probe.c").write_text(source)
    command = [os.environ.get("CC", "cc"), f"-I{INCLUDE}", *flags, "probe.c", "-o", "probe.out"]
    subprocess.run(command, cwd=tmp_path, check=True)
    return tmp_path / "probe.out"


def declared(c_name):
    return getattr(structs, c_name.removeprefix("ckpt_").title().replace("_", ""))


def is_type(name, stars, ctype):
    if stars == 0:
        return ctype is (SCALARS[name] if name in SCALARS else declared(name))
    if ctype is ctypes.c_char_p:
        return stars == 1 and name in ("char", "void")
    if ctype is ctypes.py_object:
        return stars == 1 and name == "void"
    if ctype is ctypes.c_void_p:
        return True
    return issubclass(ctype or object, ctypes._Pointer) and is_type(name, stars - 1, ctype._type_)


def agrees(declaration, ctype):
    name = re.sub(r"\b(const|struct)\b|\*", " ", declaration).split()[0]
    if extent := re.search(r"\[(\d+)\]", declaration):
        return ctype is SCALARS[name] * int(extent[1])
    return is_type(name, declaration.count("*"), ctype)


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


@pytest.mark.parametrize(
    "declaration, ctype",
    [
        ("uint64_t index", ctypes.c_uint32),
        ("const uint64_t *shape", ctypes.POINTER(ctypes.c_int64)),
        ("const ckpt_options *options", ctypes.POINTER(structs.RunOptions)),
        ("ckpt_dict **dict", ctypes.c_char_p),
    ],
)
def test_a_wrong_type_is_noticed(declaration, ctype):
    assert not agrees(declaration, ctype)


def test_the_version_script_and_the_library_have_the_declared_functions():
    listed = re.findall(r"\bckpt_\w+", (INCLUDE.parent / "lib/libckpt.map").read_text())
    command = ["nm", "--dynamic", "--defined-only", library.lib._name]
    symbols = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert (
        sorted(listed) == sorted(re.findall(r" T (\w+)@@", symbols)) == sorted(library.PROTOTYPES)
    )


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
    compile_c(tmp_path, f"#include <stddef.h>\n#include <libckpt/store.h>\n{checks}", "-c")


def import_failure(path):
    environment = {**os.environ, "CKPT_LIBRARY": str(path)}
    command = [sys.executable, "-c", "import libckpt._native"]
    return subprocess.run(command, env=environment, capture_output=True, text=True).stderr


@pytest.mark.parametrize("version", ["99.1.0", "0.9.0"])
def test_another_version_of_the_library_is_refused(tmp_path, version):
    source = f'const char *ckpt_version(void) {{ return "{version}"; }}'
    message = import_failure(compile_c(tmp_path, source, "-shared", "-fPIC"))
    assert "ImportError" in message and version in message and library.VERSION in message


def test_a_missing_library_is_an_import_error(tmp_path):
    message = import_failure(tmp_path / "absent.so")
    assert "ImportError" in message and "absent.so" in message and "CKPT_LIBRARY" in message
