"""The manual's Lua examples are true. The `lua` blocks of a page make one program."""

from pathlib import Path

import pytest
from manual import name_of, pages, program
from programs import output


@pytest.mark.parametrize("page", pages("lua"), ids=name_of)
def test_the_examples_of_a_page_run(lua, page):
    script = Path(f"{page.name}.lua")
    script.write_text(program(page, "lua"))
    output(lua, script)
