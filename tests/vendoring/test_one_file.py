"""The libckpt.c and libckpt.h that `./dev dist` makes."""

import shutil
import sys

import parent
import pytest
from manual import ROOT
from parent import recipe, run, symbols

STRICT = "-Wall", "-Wextra", "-Werror"
LIBRARIES = "-ljansson", "-lz", "-lm", "-pthread"
# Each gives the same names another meaning. `link` is in unistd.h, which only the first includes.
CLASHING = {
    "one.h": """
        #pragma once
        #define LIMIT 1
        struct shape { int sides; };
        struct handle;
        static inline int twice(int x) { return 2 * x; }
        int first(void);
    """,
    "one.c": """
        #include <stddef.h>
        #include <unistd.h>
        #include "one.h"
        #define SIZE 10
        struct handle { int size; };
        typedef int number;
        enum { COUNT = 100 };
        struct job { number size; char name[COUNT]; };
        static int size(struct job job) { return job.size + offsetof(struct job, size); }
        static int (*hook)(struct job) = size;
        int first(void)
        {
            return sizeof(struct handle) + twice(LIMIT) + SIZE + hook((struct job){.size = COUNT});
        }
    """,
    "two.h": """
        #pragma once
        #define LIMIT 3
        struct shape { double area; };
        struct handle;
        static inline int twice(int x) { return x + x + 1; }
        int first(void);
    """,
    "two.c": """
        #include "two.h"
        #define SIZE 20
        #define SPELL(name) #name
        struct handle { char other; };
        typedef char number;
        enum kind { NONE, COUNT };
        struct job { number size; };
        static int hook = 1000, link[] = {2000};
        static int size(void) { return sizeof(struct job); }
        static int spelled(int size) { return size + sizeof SPELL(size); }
        int ckpt_sum(void)
        {
            return first() + twice(LIMIT) + SIZE + COUNT + hook + *link + size() + spelled(0);
        }
    """,
}


def amalgamate(checkout, folder):
    run(sys.executable, ROOT / ".ci/one_file/amalgamate.py", checkout, folder)


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    amalgamate(ROOT, folder)
    return folder


@pytest.fixture
def project(dist, tmp_path):
    shutil.copytree(dist, tmp_path, dirs_exist_ok=True)
    parent.write_programs(tmp_path)
    return tmp_path


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_it_builds_the_loop_and_exports_only_the_public_functions(compiler, project):
    cc = f'cc() {{ {compiler} {" ".join(STRICT)} "$@"; }}\n'
    assert run("bash", "-ec", cc + recipe("sh"), cwd=project) == ""
    parent.check_loop(project / "loop")
    assert symbols(project / "libckpt.o", "-g") == parent.PUBLIC
    assert not parent.has_s3(project / "loop")

    assert run(compiler, "-static", "-I.", "loop.c", "libckpt.o", *LIBRARIES, cwd=project) == ""
    parent.check_static(project / "a.out")


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_fast_math_is_refused_with_advice_that_works(compiler, project):
    check = compiler, "-std=c99", "-fsyntax-only", "libckpt.c", "-Ofast"
    with pytest.raises(AssertionError, match="add -fno-fast-math"):
        run(*check, cwd=project)
    run(*check, "-fno-fast-math", cwd=project)


def test_a_macro_adds_s3_and_sections_let_the_linker_drop_the_rest(project):
    sections = "-ffunction-sections", "-fdata-sections"
    run("clang", *STRICT, *sections, "-DCKPT_S3", "-c", "libckpt.c", cwd=project)
    assert symbols(project / "libckpt.o", "-g") == parent.PUBLIC
    link = "libckpt.o", *LIBRARIES, "-ldl", "-Wl,--gc-sections"
    run("clang", "-I.", "save_one_file.c", *link, cwd=project)
    assert parent.has_s3(project / "a.out")
    parent.check_only_a_save_is_linked(project / "a.out")


def test_names_that_clash_keep_their_meanings(tmp_path):
    library = tmp_path / "lib"
    shutil.copytree(ROOT / "include", tmp_path / "include")
    (library / "store/s3").mkdir(parents=True)
    (library / "store/s3/absent.c").touch()
    (library / "meson.build").write_text("files('one.c', 'two.c')")
    for name, text in CLASHING.items():
        (library / name).write_text(text)
    main = '#include <stdio.h>\nint ckpt_sum(void);\nint main(void) { printf("%d", ckpt_sum()); }'
    (tmp_path / "main.c").write_text(main)
    amalgamate(tmp_path, tmp_path)
    run("cc", "main.c", "lib/one.c", "lib/two.c", "-o", "apart", cwd=tmp_path)
    run("cc", "-Wall", "-Werror", "main.c", "libckpt.c", "-o", "joined", cwd=tmp_path)
    assert run(tmp_path / "joined") == run(tmp_path / "apart") == "3150"
