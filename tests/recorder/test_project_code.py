import json
import os
import sys
import types
from importlib.machinery import ModuleSpec

import pytest

import everycall
from everycall import settings
from everycall.recorder.identity.project_code import ProjectCode

SITE = "env/lib/python3/site-packages"


class Layout:
    """A project in `app/`, with a folder of installed packages beside it."""

    def __init__(self, base):
        self.base = base

    def write(self, name, text=""):
        path = self.base / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return str(path)

    def install(self, name, paths, installer="pip", origin=None, into=SITE):
        metadata = f"{into}/{name}-1.0.dist-info"
        self.write(f"{metadata}/RECORD", "".join(f"{path},sha256=x,1\r\n" for path in paths))
        self.write(f"{metadata}/INSTALLER", f"{installer}\n")
        if origin:
            self.write(f"{metadata}/direct_url.json", json.dumps(origin))
        for path in paths:
            self.write(f"{into}/{path}")

    def classify(self, name, module="m", starter=None, spec=None, **overrides):
        file = self.write(name)
        rules = ProjectCode(settings.load(**overrides), starter and self.write(starter))
        source = rules.classify(file, {"__name__": module, "__file__": file, "__spec__": spec})
        return source and (source.module, source.path, source.origin)


@pytest.fixture
def layout(tmp_path, monkeypatch):
    layout = Layout(tmp_path)
    layout.write("app/pyproject.toml")
    monkeypatch.chdir(tmp_path / "app")
    monkeypatch.setattr(sys, "argv", ["-c"])
    monkeypatch.syspath_prepend(tmp_path / SITE)
    return layout


@pytest.mark.parametrize(
    ("name", "counted"),
    [
        ("app/pkg/a.py", True),
        ("app/venv_tools/a.py", True),
        ("app-two/a.py", False),
        ("app/myenv/bin/tool.py", False),
        ("app/conda/lib/python3/os.py", False),
        ("app/x/site-packages/a.py", False),
        ("app/node_modules/gyp/a.py", False),
        ("app/.cache/a.py", False),
        ("app/vendor/lib/a.py", False),
        ("app/vendor/ours.py", True),
        ("app/templates/page.html", False),
    ],
)
def test_the_root_counts_without_its_environments(layout, name, counted):
    layout.write("app/myenv/pyvenv.cfg")
    layout.write("app/conda/conda-meta/history")
    layout.install("lib", ["lib/a.py"], into="app/vendor")
    assert layout.classify(name) == (("m", name.removeprefix("app/"), "project") if counted else None)


@pytest.mark.parametrize(
    ("installer", "origin", "counted"),
    [
        ("pip", {"url": "file:///app", "dir_info": {}}, True),
        ("uv", {"url": "file:///app", "dir_info": {"editable": False}}, True),
        ("conda", {"url": "file:///work", "dir_info": {}}, False),
        ("pip", {"url": "file:///home/conda/feedstock_root/work", "dir_info": {}}, False),
        ("pip", {"url": "file:///wheels/a.whl", "archive_info": {}}, False),
        ("pip", {"dir_info": 3}, False),
        ("pip", None, False),
    ],
)
def test_a_package_installed_from_a_local_folder_counts(layout, installer, origin, counted):
    layout.install("shop", ["acme/shop/a.py"], installer, origin)
    assert layout.classify(f"{SITE}/acme/shop/a.py") == (("m", "acme/shop/a.py", "installed") if counted else None)
    assert layout.classify(f"{SITE}/acme/other/a.py") is None


@pytest.mark.parametrize(("name", "expected"), [("shop", ("m", "src/a.py", "installed")), ("everycall", None)])
def test_an_editable_package_counts_unless_it_is_everycall(layout, name, expected):
    layout.install(name, [], origin={"url": (layout.base / "my lib").as_uri(), "dir_info": {"editable": True}})
    assert layout.classify("my lib/src/a.py") == expected


def test_the_package_that_calls_start_counts(layout):
    starter = f"{SITE}/shop/web/main.py"
    layout.write(f"{SITE}/shop/__init__.py")
    layout.write(f"{SITE}/shop/web/__init__.py")
    assert layout.classify(f"{SITE}/shop/db.py", starter=starter) == ("m", "shop/db.py", "installed")
    assert layout.classify(f"{SITE}/other.py", starter=starter) is None
    assert layout.classify(f"{SITE}/other.py", starter=f"{SITE}/single.py") is None


@pytest.mark.parametrize(("folder", "path"), [("elsewhere", "b.py"), ("app/.github", ".github/b.py")])
def test_a_script_outside_the_root_brings_its_folder(layout, folder, path):
    sys.argv[0] = layout.write(f"{folder}/a.py")
    assert layout.classify(f"{folder}/b.py") == ("m", path, "project")


def test_the_top_of_the_file_system_is_no_project(layout, monkeypatch):
    monkeypatch.chdir("/")
    assert layout.classify("app/a.py") is None


def test_include_adds_and_exclude_removes_whole_names(layout):
    assert layout.classify(f"{SITE}/lib/a.py", "lib.a", include="lib") == ("lib.a", "lib/a.py", "installed")
    assert layout.classify(f"{SITE}/library.py", "library", include="lib") is None
    assert layout.classify(f"{SITE}/lib/a.py", "lib.a", include="lib", exclude="lib.a") is None
    assert layout.classify("app/tool.py", "__main__", exclude="tool") is None


@pytest.mark.parametrize(
    ("file", "name", "spec", "module"),
    [
        ("jobs/night.py", "__main__", None, "night"),
        ("jobs/night.py", "__mp_main__", None, "night"),
        ("jobs/night.py", "__main__", "jobs.night", "jobs.night"),
        ("jobs/night.py", "<run_path>", None, "jobs.night"),
        ("jobs/__main__.py", "__main__", "__main__", "jobs"),
        ("manage", "__main__", None, "manage"),
    ],
)
def test_a_script_is_named_by_its_file(layout, file, name, spec, module):
    layout.write("app/jobs/__init__.py")
    assert layout.classify(f"app/{file}", name, spec=spec and ModuleSpec(spec, None)) == (module, file, "project")


def test_links_are_followed_but_not_into_an_environment(layout):
    layout.write("common/a.py")
    layout.write(f"{SITE}/lib/a.py")
    os.symlink(layout.base / "common", "common")
    os.symlink(layout.base / SITE / "lib", "lib")
    os.symlink(layout.base / "app", layout.base / "current")
    assert layout.classify("app/common/a.py") == ("m", "common/a.py", "project")
    assert layout.classify("current/b.py") == ("m", "b.py", "project")
    assert layout.classify("app/lib/a.py") is None


def test_code_with_no_module_of_its_own(layout, monkeypatch):
    layout.write("app/plugin.py")
    rules = ProjectCode(settings.load(include="everycall"), None)
    monkeypatch.chdir("/")
    assert rules.classify("plugin.py", {}).module == "plugin"
    for name in ("<string>", "<frozen os>", "generated.py", "", "a\0.py"):
        assert rules.classify(name, {"__name__": "app"}) is None
    assert rules.classify(everycall.__file__, vars(everycall)) is None
    for name in ("<ipython-input-3-ab12>", "/tmp/ipykernel_71/1234.py", "/tmp/marimo_x/__marimo__cell_Hbol_.py"):
        assert rules.classify(name, {"__name__": "__main__"}).origin == "notebook"


def test_asking_about_a_module_runs_none_of_its_code(layout, monkeypatch):
    class Lazy(types.ModuleType):
        def __getattribute__(self, name):
            raise RuntimeError(name)

    rules = ProjectCode(settings.load(), None)
    assert not rules.is_project_module("shop_models")
    module = Lazy("shop_models")
    module.__file__ = layout.write("app/shop_models.py")
    monkeypatch.setitem(sys.modules, "shop_models", module)
    assert rules.is_project_module("shop_models")
    assert not rules.is_project_module("json")
