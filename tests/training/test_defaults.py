import pytest

import cnn_mr
from cnn_mr.datasets.manifest import Inputs, Manifest, ShardEntry
from cnn_mr.tasks import task_for
from cnn_mr.training.defaults import PRETRAINED, default_network, recipe_for
from cnn_mr.training.request import GivenRecipe, Request


def manifest(shards=1, samples=16_000, shape=(3, 32, 32), kind="classes"):
    inputs = Inputs(kind=kind, shape=shape, mean=[0] * shape[0], deviation=[1] * shape[0], classes=["a"])
    entries = [ShardEntry(samples={"train": samples}, sha256="")] * shards
    return Manifest(inputs=inputs, class_counts={"train": [shards * samples]}, shards=entries)


def recipe_on(data, fields=None, chosen="lenet5", **overrides):
    return recipe_for(Request(GivenRecipe("mine", fields or {}), overrides, chosen=chosen), data, task_for(data.inputs))


@pytest.mark.parametrize(
    ("options", "size", "network"),
    [
        ({}, None, "resnet"),
        ({}, (128, 128), PRETRAINED),
        ({"kind": "regression"}, None, "vgg-small"),
        ({"shape": (1, 28, 28)}, None, "vgg-small"),
        ({"shape": (1, 20, 20)}, None, "plates"),
        ({"shape": (1, 1, 20)}, None, "mlp"),
        ({"shape": (3, 96, 96)}, None, PRETRAINED),
        ({"shape": (4, 96, 96)}, None, PRETRAINED),
        ({"shape": (1, 96, 400), "kind": "texts"}, None, "crnn"),
    ],
)
def test_the_network_follows_the_data(options, size, network):
    assert default_network(manifest(**options), size)[0] == network


def test_defaults_follow_the_shard_count_but_never_override_a_recipe():
    alone, many = recipe_on(manifest(1)).local_sgd, recipe_on(manifest(32), {"local_sgd": {"epochs": 5}}).local_sgd
    assert (alone.outer.momentum, alone.epochs, alone.warm_start) == (0, 1, 0)
    assert (many.outer.momentum, many.epochs, many.warm_start) == (0.8, 5, 2000)


def test_small_shards_get_more_epochs():
    assert [recipe_on(manifest(4, 32 * steps)).local_sgd.epochs for steps in (1, 25, 100)] == [10, 4, 1]


def test_a_recipe_without_layers_replaces_all_of_the_chosen_recipes_augmentation():
    assert recipe_on(manifest(), chosen="resnet").augmentation.flip
    assert not recipe_on(manifest(), {"augmentation": {"shift": 1}}, "resnet").augmentation.flip


def test_the_learning_rate_goes_to_whichever_optimiser_the_method_uses():
    assert recipe_on(manifest(), {"learning_rate": 0.5}).local_sgd.inner.learning_rate == 0.5
    lossy = recipe_on(manifest(), {"learning_rate": 0.5}, method="full-batch", codec="int8")
    assert (lossy.full_batch.optimizer.type, lossy.full_batch.optimizer.learning_rate) == ("adam", 0.5)
    with pytest.raises(cnn_mr.Error, match="lbfgs has no learning rate"):
        recipe_on(manifest(), learning_rate=0.5, method="full-batch")


def test_an_override_reaches_a_layer_that_is_only_a_name():
    given = {"layers": ["relu", "max_pool", {"type": "dense", "units": "classes"}]}
    request = Request(GivenRecipe("mine", given), {"layers.2.size": 3, "layers.1.type": "tanh"})
    layers = recipe_for(request, data := manifest(), task_for(data.inputs)).fields()["layers"]
    assert (layers[0]["type"], layers[1]["size"]) == ("tanh", 3)
    assert request.stated["layers"][:2] == [{"type": "tanh"}, {"type": "max_pool", "size": 3}]


def test_a_fraction_of_an_epoch_shortens_neither_the_run_nor_its_patience():
    whole, quarter = (recipe_on(manifest(), {"local_sgd": {"epochs": epochs}}) for epochs in (2, 0.25))
    assert (whole.stop.iterations, whole.stop.patience, whole.local_sgd.scale_short_batches) == (10, 10, False)
    assert (quarter.stop.iterations, quarter.stop.patience, quarter.local_sgd.scale_short_batches) == (40, 40, True)
