import doctest
import re
import tomllib
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest

import sparsemlp
from tests.helpers.doc_examples import extract_script, run_examples

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


@pytest.mark.parametrize("page", [*filter(extract_script, PAGES)], ids=lambda page: page.name)
@pytest.mark.filterwarnings("ignore:FigureCanvasAgg is non-interactive")
def test_page_examples_run(page, tmp_path, monkeypatch):
    if "import onnxruntime" in extract_script(page):
        pytest.importorskip("onnxruntime")
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    run_examples(page)
    plt.close("all")


def test_failing_example_reports_line_number(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "```python\nx = 0\n```\n```sh\nexit\n```\n- Item\n  ```python\n  1 / x\n  ```\n"
    )
    with pytest.raises(ZeroDivisionError) as failure:
        run_examples(page)
    assert failure.traceback[-1].lineno + 1 == 9


def test_docstring_examples_pass():
    runner = doctest.DocTestRunner()
    for name in set(sparsemlp.__all__) - {"SOLVERS"}:
        value = getattr(sparsemlp, name)
        for test in doctest.DocTestFinder().find(value, extraglobs={"np": np}):
            runner.run(test)
    assert runner.tries and not runner.failures


def test_api_page_lists_every_public_name():
    text = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    assert set(sparsemlp.__all__) <= set(re.findall(r":: sparsemlp\.(\w+)", text))


def test_version_matches_pyproject():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    assert sparsemlp.__version__ == project["version"]
