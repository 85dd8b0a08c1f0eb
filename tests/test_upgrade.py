from types import MappingProxyType

import pytest

import cnn_mr
from cnn_mr.upgrade import upgraded

OTHERS = [
    {"type": "dropout", "rate": 0.1},
    "relu",
    {"type": "custom", "name": "a.B", "options": {"maps": 1, "rate": 2}},
]
OLD = {
    "layers": [{"type": "conv", "maps": 4}, *OTHERS],
    "local_sgd": {"inner": {"type": "sgd", "rate": 0.3}, "outer": {"rate": 0.9}, "passes": 2},
    "full_batch": {"optimizer": {"type": "adam", "rate": 0.2}},
}
NEW = {
    "layers": [{"type": "conv", "channels": 4}, *OTHERS],
    "local_sgd": {"inner": {"type": "sgd", "learning_rate": 0.3}, "outer": {"learning_rate": 0.9}, "epochs": 2},
    "full_batch": {"optimizer": {"type": "adam", "learning_rate": 0.2}},
}


def test_a_recipe_gets_the_new_names_and_nothing_else_changes():
    assert upgraded("recipe", OLD) == upgraded("recipe", NEW) == NEW != OLD


def test_a_recipe_may_be_made_of_other_containers():
    assert (
        upgraded("recipe", OLD | {"layers": tuple(OLD["layers"]), "local_sgd": MappingProxyType(OLD["local_sgd"])})
        == NEW
    )


def test_a_checkpoint_gets_the_new_names_and_keeps_its_full_steps():
    old = {"--lr": 1, "layers[1].maps": 2, "layers.2.rate": 3, "local_sgd.passes": 4, "local_sgd.outer": {"rate": 5}}
    assert upgraded("checkpoint", {"recipe": OLD, "overrides": old}) == {
        "recipe": NEW | {"local_sgd": NEW["local_sgd"] | {"scale_short_batches": False}},
        "overrides": {
            "learning_rate": 1,
            "layers.1.channels": 2,
            "layers.2.rate": 3,
            "local_sgd.epochs": 4,
            "local_sgd.outer": {"learning_rate": 5},
        },
    }


@pytest.mark.parametrize(
    "options", [{"set": "local_sgd.passes=2"}, {"recipe": {"local_sgd": {"passes": 2, "epochs": 3}}}]
)
def test_an_old_name_is_refused_in_an_option_and_beside_the_new_one(dataset, tmp_path, options):
    with pytest.raises(cnn_mr.Error, match="unknown key `passes` in local_sgd"):
        cnn_mr.train(dataset, tmp_path, **options)
