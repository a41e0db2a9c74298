"""Totals a folder of JUnit reports. Usage: tally.py FOLDER OTHER_FAILURES."""

import sys
from pathlib import Path
from xml.etree import ElementTree


def main(folder: str, other_failures: str) -> int:
    passed, failed = 0, int(other_failures)
    for report in Path(folder).glob("*.xml"):
        for case in ElementTree.parse(report).iter("testcase"):
            outcomes = {child.tag for child in case}
            if outcomes & {"failure", "error"}:
                failed += 1
            elif "skipped" not in outcomes:
                passed += 1
    print(f"{passed} passed, {failed} failed")
    return 1 if failed or not passed else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
