"""docs/api.md is current and complete, and its examples run."""

import ast
import doctest
import inspect
import re
from importlib import import_module

import numpy as np
import pytest

import msvd
from docs import make_api
from tests.support import ROOT

ENTRIES = {
    name: item
    for chapter in make_api.chapters().values()
    for name, item in make_api.with_members(chapter)
}
WITH_EXAMPLES = [name for name, item in ENTRIES.items() if ">>>" in inspect.getdoc(item)]


def test_the_page_is_current():
    assert make_api.PAGE.read_text("utf-8") == make_api.page(), "run: python docs/make_api.py"


def test_the_page_and_editors_know_every_public_name():
    assert {f"msvd.{name}" for name in msvd.__all__} - {"msvd.synthetic"} <= set(ENTRIES)
    stub = ast.parse((ROOT / "msvd/__init__.pyi").read_text("utf-8"))
    seen = {
        node.names[0].asname: getattr(import_module(node.module), node.names[0].name)
        for node in stub.body
        if isinstance(node, ast.ImportFrom)
    }
    assert seen == {name: getattr(msvd, name) for name in msvd.__all__}


def test_sections_on_parameters_name_them_all():
    left_out = []
    for name, item in ENTRIES.items():
        text = inspect.getdoc(item)
        if "Parameters\n" in text:
            heads = re.findall(r"^(\*{0,2}\w[\w, *]*?)(?: :.*)?\n    ", text, re.MULTILINE)
            named = {"self", *re.findall(r"\w+", " ".join(heads))}
            left_out += [(name, p) for p in inspect.signature(item).parameters if p not in named]
    assert left_out == []


@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "Agg")
    text, names = inspect.getdoc(ENTRIES[name]), {"msvd": msvd, "np": np}
    names[name.rpartition(".")[2]] = ENTRIES[name]
    examples = doctest.DocTestParser().get_doctest(text, names, name, None, 0)
    runner = doctest.DocTestRunner(
        verbose=False, optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    )
    assert runner.run(examples).failed == 0
