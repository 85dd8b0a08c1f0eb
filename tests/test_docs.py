import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml

import cnn_mr
from cnn_mr.training.recipe_file import parse_recipe
from tests.samples import ROOT, fashion


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_the_documented_defaults_are_the_defaults():
    documented = yaml.safe_load(blocks("docs/recipes.md", "yaml")[1])
    recipe = parse_recipe({"layers": documented["layers"]}, "")
    assert parse_recipe(documented, "") == recipe
    assert documented.keys() == recipe.fields().keys()


@pytest.mark.slow
def test_the_readmes_commands_run(pictures, tmp_path):
    (tmp_path / "photos").symlink_to(pictures)
    (tmp_path / "more-photos").symlink_to(pictures)
    (tmp_path / "new").symlink_to(pictures / "3")
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    subprocess.run(["sh", "-ec", blocks("README.md", "sh")[0]], cwd=tmp_path, env=environment, check=True)
    assert {"report.html", "model.onnx"} <= {path.name for path in tmp_path.iterdir()}
    assert (tmp_path / "predictions.csv").read_text().startswith("input,label,probability\nnew/")


@pytest.mark.slow
def test_the_readmes_python_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (x, y), (x_new, y_new) = fashion("train", 300), fashion("t10k", 100)
    names = {"x": x, "y": y, "x_new": x_new}
    exec(blocks("README.md", "python")[0], names)
    assert (np.array(names["labels"]) == y_new).mean() > 0.6


def test_the_page_on_own_layers_runs(dataset, tmp_path, caplog):
    for name, language in (("my_layers.py", "python"), ("recipe.yaml", "yaml")):
        (tmp_path / name).write_text(blocks("docs/own-layers.md", language)[0])
    result = cnn_mr.train(dataset, tmp_path / "run", recipe=tmp_path / "recipe.yaml", iterations=1)
    assert result["validation_accuracy"] > 0.6
    assert "slope" not in caplog.text


def test_the_architectures_examples_are_excerpts_of_the_source():
    sources = [path.read_text() for path in (ROOT / "cnn_mr").rglob("*.py")]
    examples = blocks("docs/architecture.md", "python")
    assert len(examples) == 3
    assert [example for example in examples if not any(example in source for source in sources)] == []


@pytest.mark.slow
def test_the_documented_branches_train(dataset, tmp_path):
    (tmp_path / "recipe.yaml").write_text(blocks("docs/recipes.md", "yaml")[2])
    result = cnn_mr.train(dataset, tmp_path / "run", recipe=tmp_path / "recipe.yaml", iterations=1)
    assert result["validation_accuracy"] > 0.6


def test_links_lead_somewhere():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), (page.name, target)
