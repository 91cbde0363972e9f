"""`lm-eval upload`."""

from collections.abc import Sequence
from dataclasses import replace

from lm_eval.cli.main import Parser
from lm_eval.cli.run import read_run_config
from lm_eval.config.loader import Settings
from lm_eval.config.options import UploadOptions
from lm_eval.core.arguments import parse_pairs
from lm_eval.core.errors import ExitStatus, UsageError


def _parser() -> Parser:
    parser = Parser(
        "upload",
        "RUN... [options]",
        "Send saved runs, ours or upstream's, to Weights & Biases, Trackio, the Hub or Zeno.",
        "my-run --wandb_args project=evals --log_samples",
    )
    parser.add_runs()
    parser.add_argument(
        "--log_samples", "-s", action="store_true", help="Also send samples to W&B and Trackio."
    )
    parser.add_argument(
        "--zeno_args",
        metavar="KEY=VALUE",
        nargs="+",
        action="extend",
        default=[],
        help="Export the runs' samples to Zeno, side by side: project, endpoint, public.",
    )
    parser.add_run_options([*UploadOptions.model_fields, "verbosity"])
    return parser


def main(arguments: Sequence[str]) -> int:
    flags = _parser().parse(arguments)
    named = flags.pop("runs")
    zeno_args = {k: v for part in flags.pop("zeno_args") for k, v in parse_pairs(part).items()}
    run = read_run_config(flags, Settings({}))

    from lm_eval.analysis.runs import load_runs
    from lm_eval.uploads import check_uploads, destinations, read_options, send
    from lm_eval.uploads.outgoing import try_upload
    from lm_eval.uploads.trackers import Zeno, ZenoOptions

    if not (destinations(run) or zeno_args):
        raise UsageError(
            "Say where to: --wandb_args, --trackio_args, --zeno_args, or "
            "--hf_hub_log_args push_results_to_hub=true."
        )
    runs = load_runs(named)
    if parts := [saved.path for saved in runs if saved.path.suffix == ".jsonl"]:
        raise UsageError(f"{parts[0]} is a part of a run. Give the results file beside it.")
    check_uploads(run)
    zeno = Zeno(read_options(ZenoOptions, "--zeno_args", zeno_args), runs) if zeno_args else None
    # Runs that are loaded together may have a task renamed so that they pair; each goes as saved.
    alone = (replace(load_runs([str(saved.path)])[0], label=saved.label) for saved in runs)
    arrived = [send(saved, run) for saved in alone]
    if zeno:
        arrived.append(try_upload("Zeno", zeno.export, *(saved.path for saved in runs)))
    return ExitStatus.COMPLETE if all(arrived) else ExitStatus.FAILED
