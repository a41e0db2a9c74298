"""Totals a folder of JUnit reports, and names the failures, which a long log would bury.

Usage: tally.py FOLDER OTHER_FAILURES.
"""

import sys
import textwrap
from pathlib import Path
from xml.etree import ElementTree


def main(folder: str, other_failures: str) -> int:
    passed, failed = 0, int(other_failures)
    for report in Path(folder).glob("*.xml"):
        for case in ElementTree.parse(report).iter("testcase"):
            faults = case.findall("failure") + case.findall("error")
            if faults:
                failed += 1
                print(f"FAILED in {report.stem}: {case.get('classname')} {case.get('name')}")
                print(textwrap.indent(faults[0].get("message", "")[:1000], "    "))
            elif case.find("skipped") is None:
                passed += 1
    print(f"{passed} passed, {failed} failed")
    return 1 if failed or not passed else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
