"""Each way of installing with pip, into a new venv. `./dev wheel` must have run."""

import json
import os
import shutil
import subprocess
import sys
import venv
from importlib.util import find_spec
from pathlib import Path

import pytest

HERE = Path(__file__).resolve().parent
CHECKOUT = HERE.parents[1]
SEARCH_PATHS = {"CKPT_LIBRARY", "LD_LIBRARY_PATH", "MYPYPATH", "PYTHONPATH"}
ENVIRONMENT = {name: value for name, value in os.environ.items() if name not in SEARCH_PATHS}


class Venv:
    """An empty venv. It borrows this one's pip, which is quicker than installing another."""

    def __init__(self, folder):
        venv.create(folder, symlinks=True)
        self.folder = folder
        self.python = folder / "bin/python"

    def run(self, *command, status=0, **variables):
        result = subprocess.run(
            command, cwd=self.folder, env=ENVIRONMENT | variables, capture_output=True, text=True
        )
        assert result.returncode == status, result.stdout + result.stderr
        return result.stderr if status else result.stdout

    def install(self, source, **options):
        pip = [sys.executable, "-m", "pip", "--python", self.python]
        return self.run(*pip, "install", "--no-compile", source, **options)

    def evaluate(self, code, **variables):
        return self.run(self.python, "-c", code, **variables).strip()


def installed(folders, source):
    fresh = Venv(folders.mktemp("venv"))
    fresh.install(source)
    return fresh


@pytest.fixture(scope="module")
def from_wheel(tmp_path_factory):
    (wheel,) = CHECKOUT.glob("dist/libckpt-*-py3-none-*linux_*.whl")
    return installed(tmp_path_factory, wheel)


@pytest.fixture(scope="module")
def from_folder(tmp_path_factory):
    return installed(tmp_path_factory, CHECKOUT)


@pytest.fixture(scope="module")
def from_git(tmp_path_factory):
    return installed(tmp_path_factory, f"git+{CHECKOUT.as_uri()}")


@pytest.fixture(params=["from_wheel", "from_folder", "from_git"])
def each(request):
    return request.getfixturevalue(request.param)


def test_package_saves_and_resumes_a_run_that_the_command_lists(each):
    each.run(each.python, shutil.copy(HERE / "loop.py", each.folder))
    listing = json.loads(each.run("bin/ckpt", "ls", "--json", "out"))
    assert [checkpoint["step"] for checkpoint in listing["checkpoints"]] == [2]


def test_package_and_command_have_the_version_that_pip_shows(each):
    version = each.evaluate("import importlib.metadata as m; print(m.version('libckpt'))")
    assert each.evaluate("import libckpt; print(libckpt.__version__)") == version
    assert version in each.run("bin/ckpt", "--version").split()


def test_numpy_is_the_only_dependency(each):
    code = "import importlib.metadata as m; print(*sorted(d.name for d in m.distributions()))"
    assert each.evaluate(code) == "libckpt numpy"


def test_install_holds_every_module_the_library_and_the_command_and_no_more(from_folder):
    code = "import importlib.metadata as m; print(*m.files('libckpt'))"
    found = {name for name in from_folder.evaluate(code).split() if ".dist-info/" not in name}
    sources = CHECKOUT / "bindings/python"
    modules = {str(path.relative_to(sources)) for path in sources.rglob("*.py")}
    assert found == modules | {"libckpt/py.typed", "libckpt/libckpt.so", "../../../bin/ckpt"}


def test_wheel_loads_its_own_copy_of_jansson(from_wheel):
    maps = from_wheel.evaluate("import libckpt; print(open('/proc/self/maps').read())")
    program = next(from_wheel.folder.rglob("libckpt.scripts/ckpt"))
    for listing in (maps, from_wheel.run("ldd", program)):
        paths = [word for word in listing.split() if "/libjansson" in word]
        assert {Path(path).parent.name for path in paths} == {"libckpt.libs"}


def test_wheel_has_the_licence_of_each_library_that_it_bundles(from_wheel):
    (packages,) = from_wheel.folder.glob("lib/*/site-packages")
    bundled = {path.name.split("-")[0] for path in packages.glob("libckpt.libs/*")}
    texts = {path.stem: path.read_text() for path in packages.glob("libckpt-*/licenses/*")}
    assert texts.keys() == bundled
    assert "Permission is hereby granted" in texts["libjansson"]


def test_import_loads_no_framework_even_where_they_are_installed(from_wheel):
    frameworks = {"jax", "paddle", "safetensors", "torch", "transformers"}
    within_reach = os.pathsep.join(str(Path(find_spec(m).origin).parents[1]) for m in frameworks)
    code = "import sys, libckpt, libckpt.numpy; print(*sys.modules)"
    assert not frameworks & set(from_wheel.evaluate(code, PYTHONPATH=within_reach).split())


def test_mypy_sees_the_types(from_wheel):
    mypy = [sys.executable, "-m", "mypy", "--strict", "--python-executable", from_wheel.python]
    program = (HERE / "loop.py").read_text() + "reveal_type(found.step)"
    assert from_wheel.run(*mypy, "-c", program).splitlines()[0].endswith('int"')


def test_missing_jansson_names_the_package_to_install(tmp_path):
    hidden = {"PKG_CONFIG_LIBDIR": str(tmp_path), "PKG_CONFIG_PATH": "", "CMAKE": "false"}
    assert "install libjansson-dev" in Venv(tmp_path).install(CHECKOUT, status=1, **hidden)
