"""The API is the one in baseline/, and the checks tell a break from an addition."""

import os
import re
import shutil

import baseline
import pytest
from baseline import BASELINE, assertions_of, build_stub, differences, record, violations

HEADER = baseline.uncommented(baseline.public_header())
SCRIPT = baseline.VERSION_SCRIPT.read_text()
ASSERTIONS = (BASELINE / "assertions.inc").read_text()
ADVICE = "if this only adds to the API, run tests/abi/baseline.py and commit the result"


def edited(pattern, replacement):
    header, count = re.subn(pattern, replacement, HEADER, count=1)
    assert count
    return header


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(BASELINE, tmp_path / "baseline")


def test_the_header_and_the_version_script_match_the_baseline(tmp_path):
    assert not differences(build_stub(HEADER, SCRIPT, tmp_path), BASELINE), ADVICE


def test_the_built_library_matches_the_baseline():
    library = os.environ["CKPT_LIBRARY"]
    assert ".debug_info" in baseline.output("readelf", "--sections", "--wide", library)
    assert not differences(library, BASELINE), ADVICE


def test_every_size_offset_type_and_constant_is_asserted(tmp_path):
    assert not violations(HEADER, ASSERTIONS)
    assert set(assertions_of(HEADER, tmp_path).splitlines()) == set(ASSERTIONS.splitlines()), ADVICE


def test_the_baseline_holds_nothing_private():
    description = (BASELINE / "libckpt.abi").read_text()
    assert re.findall(r"path='(.*?)'", description) == ["stub.c"]
    assert "architecture=" not in description
    defined = set(re.findall(r"<class-decl name='(\w+)' size-in-bits", description))
    assert defined == set(re.findall(r"typedef struct (\w+) \{", HEADER))


BREAKS = {
    "swapped fields": (r"(ckpt_log_fn log;)\s*(ckpt_progress_fn progress;)", r"\2 \1", "progress"),
    "swapped fields of one type": (r"(int64_t keep_last;)\s*(int64_t \w+;)", r"\2 \1", "keep_last"),
    "a field's type": (r"double keep_hours;", "int64_t keep_hours;", "keep_hours"),
    "a parameter's type": (r"(ckpt_dict_at\(.*?)uint64_t", r"\1uint32_t", "ckpt_dict_at"),
    "a removed function": (r"CKPT_API void ckpt_dict_free\(.*?;", "", "ckpt_dict_free"),
}


@pytest.mark.parametrize("pattern, replacement, culprit", BREAKS.values(), ids=BREAKS)
def test_a_break_fails_both_checks_and_cannot_be_recorded(pattern, replacement, culprit, copy):
    header = edited(pattern, replacement)
    script = SCRIPT if replacement else SCRIPT.replace(f"{culprit};", "")
    assert culprit in differences(build_stub(header, script, copy.parent), copy)
    assert culprit in violations(header, ASSERTIONS)
    assert culprit in record(header, script, copy)
    assert (copy / "assertions.inc").read_text() == ASSERTIONS


def test_a_renumbered_constant_cannot_be_recorded(copy):
    assert "value of CKPT_MAX" in record(edited("CKPT_MAX = 2", "CKPT_MAX = 3"), SCRIPT, copy)


def test_a_symbol_cannot_move_to_another_version(copy):
    script = SCRIPT.replace("CKPT_1.0", "CKPT_1.999")
    assert "ckpt_version@CKPT_1.0 is gone" in record(HEADER, script, copy)


def test_additions_fail_until_they_are_recorded(copy):
    header = edited(r"\} ckpt_options;", r"uint64_t later; \g<0>\nCKPT_API void ckpt_later(void);")
    script = SCRIPT + "CKPT_1.999 { global: ckpt_later; } CKPT_1.0;"
    library = build_stub(header, script, copy.parent)
    assert "ckpt_later" in differences(library, copy)
    assert "size of ckpt_options" in violations(header, ASSERTIONS)

    assert not record(header, script, copy)
    assert not differences(library, copy)
    assert not violations(header, (copy / "assertions.inc").read_text())
