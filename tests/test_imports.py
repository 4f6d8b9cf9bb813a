"""The shape of the code: no import circles, and no test that leans on another."""

import re
from graphlib import TopologicalSorter

import grimp

from tests.beds.base import REPOSITORY


def test_no_python_modules_import_each_other_in_a_circle():
    """Imports inside functions count too."""
    graph = grimp.build_graph("accelctl", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    imports["accelctl"] = set()  # it only hands out the public names, and others read its version
    assert len(list(TopologicalSorter(imports).static_order())) > 400


def test_no_scripts_import_each_other_in_a_circle():
    imports = {
        path: {
            (path.parent / name).resolve() for name in re.findall(r'(?:from |import\()"(\.[^"]+)"', path.read_text())
        }
        for path in (REPOSITORY / "src/accelctl/console/static").rglob("*.js")
    }
    assert any(imports.values())
    assert set(imports) <= set(TopologicalSorter(imports).static_order())


def test_no_test_imports_from_another_test_file():
    sources = {path: path.read_text() for path in (REPOSITORY / "tests").rglob("*.py")}
    assert [path for path, text in sources.items() if re.search(r"(?m)^\s*from tests\S*(\.| import )test_", text)] == []
