import pytest

import cnn_mr
from cnn_mr.checkpoints.study import Study, TrialRecord
from cnn_mr.commands.tuning.ranking import winner_of
from cnn_mr.training import defaults


def spent(result):
    return sum(trial["multiplications"] for trial in result["trials"]) / result["trials"][0]["multiplications"]


@pytest.mark.parametrize("budget", [1, 3.5, None])
def test_a_search_keeps_to_its_budget_and_to_what_the_user_has_set(dataset, tmp_path, budget):
    result = cnn_mr.tune(dataset, tmp_path / "study", lr=0.001, budget=budget, dry_run=True)
    assert (len(result["trials"]) > 1) == (budget != 1)
    assert spent(result) <= (budget or 8)
    assert not any("lr" in trial["settings"] for trial in result["trials"])
    assert not (tmp_path / "study").exists()


@pytest.mark.slow
def test_a_search_from_a_head_tries_sizes_layers_and_rates_and_each_is_a_run_of_train(
    photographs, pretrained, tmp_path, monkeypatch
):
    for name in ("PRETRAINED", "LIGHT"):
        monkeypatch.setattr(defaults, name, str(pretrained))
    monkeypatch.setattr("cnn_mr.commands.choosing.layers._LEAST_SAMPLES", 100)
    planned = cnn_mr.tune(photographs, tmp_path / "study", budget=100, dry_run=True)["trials"]
    assert {key for trial in planned for key in trial["settings"]} >= {"preprocessing.size", "freeze", "lr", "init"}

    result = cnn_mr.tune(photographs, tmp_path / "study", size=32, budget=14)
    assert result["trials"][0]["settings"] == {}
    settings = dict((trial := next(t for t in result["trials"] if t["name"] == "the upper layers"))["settings"])
    flags = {name: settings.pop(name) for name in ("init", "freeze", "iterations") if name in settings}
    alone = cnn_mr.train(photographs, tmp_path / "run", size=32, set=settings, **flags)
    assert alone["weights_sha256"] == trial["weights_sha256"]


@pytest.mark.parametrize(("loss", "winner"), [(0.19, 2), (0.21, 1)])
def test_a_higher_score_replaces_the_default_only_with_a_lower_loss(loss, winner):
    trials = [
        TrialRecord(
            number=number, name="", settings=settings, state="finished", score=score, figures={"calibrated_loss": own}
        )
        for number, (settings, score, own) in enumerate([({}, 0.9, 0.2), ({"lr": 1}, 0.91, loss)], 1)
    ]
    assert winner_of(Study(request={}, trials=trials)).number == winner


@pytest.mark.slow
def test_twice_as_many_iterations_stay_as_short_as_the_defaults(photographs, pretrained, tmp_path, monkeypatch):
    for name in ("PRETRAINED", "LIGHT"):
        monkeypatch.setattr(defaults, name, str(pretrained))
    monkeypatch.setattr(defaults, "FINE_TUNING_SAMPLES", 1)
    planned = cnn_mr.tune(photographs, tmp_path, init=pretrained, size=32, shards=5, budget=100, dry_run=True)["trials"]
    [settings] = [trial["settings"] for trial in planned if trial["name"] == "twice as long"]
    assert (settings["iterations"], settings["local_sgd.epochs"]) == (32, 0.25)
