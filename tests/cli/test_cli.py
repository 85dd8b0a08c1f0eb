import json
import platform
import re
import resource
import shlex
import shutil
import signal
import subprocess

import pytest

import cnn_mr
from cnn_mr.text import printable
from tests.samples import COMMAND, cli


@pytest.mark.slow
def test_demo_trains_on_the_sample_and_can_be_run_again(tmp_path):
    first, second = (cli("demo", cwd=tmp_path) for _ in range(2))
    assert float(re.search(r"test accuracy: ([\d.]+)%", first.stdout)[1]) > 83
    assert second.stdout == first.stdout


def test_json_goes_to_stdout_and_progress_to_stderr(source, recipe, tmp_path):
    data, run = tmp_path / "my data #1 [x]", tmp_path / "it's $HOME *"
    assert json.loads(cli("prepare", source, "--out", data, "--shards", 2, "--json").stdout)["shape"] == [1, 14, 14]
    trained = cli("train", data, "--out", run, "--recipe", recipe, "--json")
    assert re.search(
        r"iteration 2/4  1 epoch \(\d\.\d in all\)  loss \S+  validation \S+% "
        r".* samples/s  \S+ left  (native|cuda|numpy)",
        trained.stderr,
    )
    assert "iteration limit of 4" in trained.stderr
    inspected = json.loads(cli("inspect", run, "--json").stdout)
    assert inspected["weights_sha256"] == json.loads(trained.stdout)["weights_sha256"]
    assert inspected["parameters"] == sum(layer["parameters"] for layer in inspected["layers"]) == 1490
    assert json.loads(cli("evaluate", run, data, "--json").stdout)["samples"] == 200


def test_tables_show_layers_history_and_classes(dataset, finished_run):
    shown = cli("inspect", finished_run).stdout
    assert re.search(r"conv1 +4×12×12 +4×1×3×3", shown)
    assert "warm start" in shown
    assert re.search(r"\(all\) +550 +60 +200", cli("inspect", dataset).stdout)
    assert f"{cnn_mr.evaluate(finished_run, dataset)['accuracy']:.2%}" in cli("evaluate", finished_run, dataset).stdout


def assert_short_error(done, message):
    assert (done.returncode, done.stdout) == (1, "")
    assert "Traceback" not in done.stderr
    assert re.search(f"^error: .*{message}", done.stderr, re.MULTILINE)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--backend", "cuda"], "the cuda back end cannot run on .*GPU"),
        (["--recipe", "lenet6"], "lenet6 is neither a file nor a built-in recipe"),
        (["--iterations", "0"], "--iterations must be 1 or more"),
        (["-r", "mesos"], "--runner must be 'inline', .* not mesos"),
        (["-c", "missing.conf"], "cannot read missing.conf"),
    ],
)
def test_a_bad_option_gets_a_short_error(dataset, tmp_path, monkeypatch, arguments, message):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    done = cli("train", dataset, "--out", tmp_path, *arguments)
    assert_short_error(done, message)
    assert not list(tmp_path.rglob("*.h5"))


def test_a_tasks_error_reaches_the_user_from_a_worker(dataset, recipe, tmp_path):
    copy = shutil.copytree(dataset, tmp_path / "copy")
    (copy / "shard-00002.h5").write_text("gone")
    done = cli("train", copy, "--out", tmp_path / "run", "--recipe", recipe, "-r", "local")
    assert_short_error(done, "shard-00002.h5 is damaged")


@pytest.mark.parametrize("command", ["prepare", "train"])
def test_a_write_that_the_system_refuses_gets_a_short_error(dataset, tmp_path, command):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    assert_short_error(cli(command, dataset, "--out", tmp_path / "out", preexec_fn=limit_file_size), "File too large")
    assert not list(tmp_path.rglob("*.partial"))


@pytest.mark.parametrize("runner", ["inline", "local"])
@pytest.mark.slow
def test_ctrl_c_prints_a_command_that_resumes(dataset, recipe, tmp_path, runner):
    arguments = ["train", dataset, "--out", tmp_path / "a run", "--recipe", recipe, "--iterations", "12", "-r", runner]
    with subprocess.Popen([*COMMAND, *arguments], stderr=subprocess.PIPE, text=True) as trainer:
        while "iteration" not in trainer.stderr.readline():
            assert trainer.poll() is None
        trainer.send_signal(signal.SIGINT)
        said = trainer.stderr.read()
    assert (trainer.returncode, "Traceback" in said) == (130, False)
    assert "iteration limit of 12" in cli(*shlex.split(said.splitlines()[-1])[1:]).stderr


def test_control_characters_are_spelled_out():
    assert printable("a\x1b[2J\n京") == "a\\x1b[2J\n京"


def test_a_disk_that_fills_while_a_shard_is_written_gets_a_short_error(dataset, tmp_path):
    def limit_file_size():  # Room for the images, but not for a shard of them.
        resource.setrlimit(resource.RLIMIT_FSIZE, (810 * 14 * 14 + 100,) * 2)

    assert_short_error(cli("prepare", dataset, "--out", tmp_path / "out", preexec_fn=limit_file_size), "File too large")
    assert not list(tmp_path.iterdir())


def test_doctor_reports_this_machine():
    [node] = json.loads(cli("doctor", "-r", "local", "--json").stdout)["nodes"]
    assert (node["python"], "numpy" in node["backends"]) == (platform.python_version(), True)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--iteratoins", "3"], "unrecognized"),
        (["-v", "more"], "unexpected argument"),
        (["--checkpoint", "x"], "unrecognized"),
        (["--cluster-id", "j-1"], "needs -r emr"),
    ],
)
def test_an_option_that_neither_we_nor_mrjob_know_is_refused(dataset, tmp_path, words, message):
    assert_short_error(cli("train", dataset, "--out", tmp_path, *words), message)


@pytest.mark.parametrize("word", ["--out", "--ou", "--jobc", "--conf", "--spark-m", "--cluster", "--se"])
def test_no_option_of_ours_or_its_abbreviation_is_taken_for_one_of_mrjobs(finished_run, dataset, tmp_path, word):
    assert_short_error(cli("evaluate", finished_run, dataset, f"{word}=a=b", cwd=tmp_path), f"option: {word}\\.")
    assert not list(tmp_path.iterdir())


def test_mrjobs_own_options_may_still_be_abbreviated(finished_run, dataset):
    assert cli("evaluate", finished_run, dataset, "--cmd", "A=b").returncode == 0


@pytest.mark.parametrize("words", [["--output-dir", "folder"], ["--out", "folder"], ["--mapper"], ["--step-num", "1"]])
def test_mrjobs_options_that_would_divert_a_job_are_refused(finished_run, dataset, words):
    with pytest.raises(cnn_mr.Error, match="cannot be used"):
        cnn_mr.evaluate(finished_run, dataset, mrjob_args=words)


@pytest.mark.parametrize("words", [["--lr"], ["--init"], ["--set"], ["-r"]])
def test_a_flag_without_its_value_is_refused(dataset, tmp_path, words):
    done = cli("train", dataset, "--out", tmp_path, *words)
    assert (done.returncode, "requires an argument" in done.stderr) == (2, True)
    assert not list(tmp_path.iterdir())


def test_a_value_may_begin_with_a_dash(finished_run, tmp_path):
    assert cli("export", finished_run, "--out", "-m.onnx", cwd=tmp_path).returncode == 0
    assert (tmp_path / "-m.onnx").exists()


def test_a_value_of_the_wrong_type_is_a_malformed_command(dataset, tmp_path):
    done = cli("train", dataset, "--out", tmp_path, "--batch-size", "many")
    assert (done.returncode, "--batch-size must be a whole number, not 'many'" in done.stderr) == (2, True)


def test_a_misspelt_command_gets_a_suggestion():
    assert "Did you mean 'train'" in cli("trian").stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--set", "seed=!!binary /w=="], "seed should be"),
        (["-r", "local", "--py-files", "no.zip"], "cannot read no.zip"),
    ],
)
def test_an_odd_value_gets_a_short_error(dataset, tmp_path, words, message):
    assert_short_error(cli("train", dataset, "--out", tmp_path, *words), message)
