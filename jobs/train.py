"""Training as an mrjob script.

    python jobs/train.py -r inline DATASET --output-dir RUN --iterations 10

It takes mrjob's usual options and configuration files, and runs one job for each iteration. The output is a line of
JSON key and value for each iteration and for each array of weights. As with any MRJob, it goes to stdout unless there
is an --output-dir, which then holds the run.
"""

from contextlib import nullcontext

from cnn_mr.cli.process import INTERRUPTED, ending_without_traceback, importing

with importing() if __name__ == "__main__" else nullcontext():
    import logging
    import sys
    from collections.abc import Iterator
    from typing import Any

    from mrjob.job import MRJob
    from mrjob.options import _RUNNER_OPTS, _parse_raw_args
    from mrjob.util import log_to_stream

    from cnn_mr import Error, train
    from cnn_mr.checkpoints.run import open_checkpoint
    from cnn_mr.commands.options import ClusterOptions
    from cnn_mr.commands.train_options import TrainOptions
    from cnn_mr.mapreduce.configuration import Configuration
    from cnn_mr.options import Flag, flag_for
    from cnn_mr.storage.temporary import temporary_folder

log = logging.getLogger("cnn_mr")

# mrjob has its own flags for the output and the runner, and a dry run has no output.
_LEFT_OUT = {"out", "dry_run", *ClusterOptions.model_fields.keys() - {"environment"}}
FLAGS = {name: flag for name, flag in TrainOptions.declared().items() if type(flag) is Flag and name not in _LEFT_OUT}


class MRTrain(MRJob):
    def configure_args(self) -> None:
        super().configure_args()
        for name, flag in FLAGS.items():
            default = TrainOptions.model_fields[name].default
            action = "store_true" if default is False else "append" if default == () else "store"
            self.arg_parser.add_argument(flag_for(name), action=action, default=None, help=flag.help.replace("%", "%%"))
        self.arg_parser.add_argument("--out", dest="output_dir", help="another name for --output-dir")

    def _usage(self) -> str:
        return "%(prog)s [options] DATASET"

    def run_job(self) -> None:
        if len(self.options.args) != 1:
            self.arg_parser.error("give one input: a folder made by `cnn-mr prepare`")
        if not self.options.quiet:
            log_to_stream("cnn_mr")
        if self.options.verbose:
            log_to_stream("mrjob", debug=True)
        try:
            with temporary_folder() as scratch:
                status = self.train(self.options.output_dir or str(scratch))
                if self._should_cat_output():
                    for key, value in self.output(status):
                        self.stdout.write(self.output_protocol().write(key, value) + b"\n")
        except Error as error:
            sys.exit(f"error: {error}")
        except KeyboardInterrupt:
            print("Interrupted. A run in an --output-dir goes on if you add --resume.", file=sys.stderr)
            sys.exit(INTERRUPTED)

    def runner_arguments(self) -> list[str]:
        return [
            word
            for name, flag, values in _parse_raw_args(self.arg_parser, self._cl_args)
            if name in _RUNNER_OPTS or name == "conf_paths"
            for word in (flag, *values)
        ]

    def train(self, run: str) -> dict[str, Any]:
        return train(
            self.options.args[0],
            run,
            runner=self.options.runner or "inline",
            mrjob_args=self.runner_arguments(),
            progress=self.report,
            **{name: value for name in FLAGS if (value := getattr(self.options, name)) is not None},
        )

    def report(self, status: dict[str, Any]) -> None:
        if status["iteration"]:
            # A resumed run's first report may be of an earlier release's iteration, which stored no epochs.
            epochs = status["history"][-1]["epochs"]
            length = f" ({epochs:.3g} epoch{'' if epochs == 1 else 's'})" if epochs else ""
            log.info(
                "Iteration %d of %d%s: loss %.4f", status["iteration"], status["iterations"], length, status["loss"]
            )

    def output(self, status: dict[str, Any]) -> Iterator[tuple[str, Any]]:
        for record in status["history"]:
            yield "iteration", record
        yield "weights_sha256", status["weights_sha256"]
        storage = Configuration(mrjob_args=self.runner_arguments()).storage
        for name, array in open_checkpoint(storage.locate(status["checkpoint"])).weights.items():
            yield name, array.tolist()


if __name__ == "__main__":
    with ending_without_traceback():
        MRTrain.run()
