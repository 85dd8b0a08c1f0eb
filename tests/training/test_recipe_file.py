import numpy as np
import pytest

import cnn_mr
from tests.samples import ROOT, SMALL_RECIPE, fashion
from tests.training.recipes import read_recipe

LAST = "{type: dense, units: classes}"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"layers: [{LAST}]\nbacth: 3", "unknown key `bacth`.\nDid you mean `batch`"),
        (f"layer: [{LAST}]", "\nDid you mean `layers`"),
        ("- relu\n- {type: conv, chanels: 3}", r"unknown key `chanels` in layers\[2\].\nDid you mean `channels`"),
        ("[{type: conv, maps: 3, channels: 3}]", "unknown key `maps`"),
        ("[{type: relu, id: input}]", r"layers\[1\].id should be a name other than `input`"),
        ("[{type: relu, id: a/b}]", r"layers\[1\].id should be a letter"),
        ("[{type: relu, form: a}]", "\nDid you mean `from`"),
        (
            f"layers: [{LAST}]\nlocal_sgd: {{inner: {{type: sgd, lr: 1}}}}",
            "`lr` in local_sgd.inner.*\n.*rate, momentum",
        ),
        ("[rellu]", r"unknown type `rellu` in layers\[1\].\nDid you mean `relu`"),
        ("- conv: {maps: 3}", r"layers\[1\] needs a `type`"),
        ("[dense]", r"layers\[1\].units is missing"),
        ("[{type: conv, channels: 0}]", r"layers\[1\].channels should be greater than or equal to 1, not `0`"),
        ("[{type: conv, maps: 1, padding: valid}]", "valid integer or 'same' or 'auto', not `valid`"),
        ("[{type: conv, maps: 1, size: [3, 0]}]", r"size\[2\] should be greater"),
        (f"layers: [{LAST}]\nlocal_sgd: {{inner: {{rate: 1}}}}", "inner needs a `type`, as in .type: adamw"),
        (f"layers: [{LAST}]\nstop:", "stop should hold keys and values"),
        (f"layers: [{LAST}]\naugmentation: {{shift: a tenth}}", "shift should be a number of pixels or a percentage"),
        ("[{type: conv, maps: yes}]", "should be a number"),
        (f"layers: [{LAST}]\nlocal_sgd: {{decay: '0,5'}}", "local_sgd.decay should be a valid number.*`0,5`"),
        (f"layers: [{LAST}]\nbatch: 1\nbatch: 2", "line 3.*`batch` is given twice"),
        ("layers:\n\t- relu", "line 2 is not valid YAML"),
        ("!!python/object/apply:os.getcwd []", "not valid YAML"),
        ("", "is not a recipe"),
        pytest.param("[" * 1000, "not valid YAML", id="deep"),
        pytest.param("#" * 2**21, "too large", id="huge"),
    ],
)
def test_a_mistake_is_located_and_explained(tmp_path, text, message):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(cnn_mr.Error, match=rf"mine\.yaml.*{message}"):
        read_recipe(str(tmp_path / "mine.yaml"))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_recipe_saved_on_windows_is_the_same(recipe, tmp_path, encoding):
    (tmp_path / "saved.yaml").write_text(SMALL_RECIPE, encoding, newline="\r\n")
    assert read_recipe(str(tmp_path / "saved.yaml")) == read_recipe(str(recipe))


def test_an_exponent_without_a_point_is_a_number(tmp_path):
    (tmp_path / "r.yaml").write_text(f"layers: [{LAST}]\nlocal_sgd: {{inner: {{type: sgd, rate: 1e-3}}}}")
    assert read_recipe(str(tmp_path / "r.yaml")).local_sgd.inner.learning_rate == 0.001


def test_a_recipe_file_with_the_old_names_is_the_same_recipe(tmp_path):
    def recipe(channels, learning_rate, epochs):
        local_sgd = {"inner": {"type": "sgd", learning_rate: 0.5}, "outer": {learning_rate: 0.7}, epochs: 3}
        (tmp_path / "r.yaml").write_text(str({"layers": [{"type": "conv", channels: 2}], "local_sgd": local_sgd}))
        return read_recipe(str(tmp_path / "r.yaml")).fields()

    stored = recipe("maps", "rate", "passes")
    assert stored == recipe("channels", "learning_rate", "epochs")
    assert (stored["layers"][0]["channels"], stored["local_sgd"]["inner"]["learning_rate"]) == (2, 0.5)
    assert stored["local_sgd"]["epochs"] == 3


def test_a_runs_own_recipe_repeats_the_run(dataset, finished_run, tmp_path):
    again = cnn_mr.train(dataset, tmp_path, recipe=finished_run / "recipe.yaml")
    assert again["weights_sha256"] == cnn_mr.inspect(finished_run)["weights_sha256"]


@pytest.fixture(scope="module")
def full_size(tmp_path_factory):
    out, (images, labels) = tmp_path_factory.mktemp("full size"), fashion("train", 1300, step=1)
    cnn_mr.prepare((images, labels), out, shards=2, validation=0.25)
    return out


@pytest.mark.parametrize(
    "name", ["lenet5", "mlp", *sorted((ROOT / "jobs/recipes").glob("*.yaml"))], ids=lambda name: str(name)[-12:]
)
@pytest.mark.slow
def test_every_shipped_recipe_learns(full_size, tmp_path, name):
    iterations = 20 if read_recipe(str(name)).method == "full-batch" else 1
    result = cnn_mr.train(full_size, tmp_path / "run", recipe=name, iterations=iterations)
    assert result["validation_accuracy"] > 0.4


@pytest.mark.parametrize(("shape", "shift"), [((8, 8), 0), ((8, 60), 0), ((28, 28), 2), ((60, 60), 6)])
def test_lenet5_shifts_images_by_a_share_of_their_size(tmp_path, shape, shift):
    images = np.random.default_rng(0).integers(0, 256, (8, *shape), np.uint8)
    cnn_mr.prepare((images, np.arange(8) % 2), tmp_path / "data")
    cnn_mr.train(tmp_path / "data", tmp_path / "run", recipe="lenet5", iterations=1)
    assert cnn_mr.inspect(tmp_path / "run")["recipe"]["augmentation"]["shift"] == shift


def test_a_run_may_be_called_as_a_built_in_recipe_is(dataset, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert cnn_mr.train(dataset, "mlp", recipe="mlp", iterations=1)["stopped"]
