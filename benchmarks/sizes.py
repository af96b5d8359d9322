"""Wall time and peak memory of each command and of its Python equivalent, on workspaces of several sizes.

A size is a multiple of the reference: 4.6M sentences, 100,000 dialogues and 100,000 template dialogues. The text is
synthetic, and a size above 1 is the reference with its stored rows multiplied in SQL: see `workspaces.py`. Each
workspace is built once and kept in DIRECTORY. The commands run in the table's order, each in a new process, on a copy.
The latest result of each cell is kept in DIRECTORY/wall.json, so the table can be filled in several runs.

`generate` spends 3 cents on a loopback server that responds at once. `train` is stopped when its first step is done and
saved. `eval` and `chat` use one tiny model, whatever the workspace, because its size is not what is measured.

python -m benchmarks.sizes DIRECTORY [--sizes 0.005 1 10] [--only status approve] [--interfaces command]
"""

import argparse
import compileall
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from itertools import islice, product
from pathlib import Path

import psutil

from benchmarks import workspaces
from pipeline.workspace import Workspace
from tests.support.mock_api import PRICE, MockApi, MockRequest

ROOT = Path(__file__).parent.parent
TINY_SIZE = 0.005

# Each job as a command and in Python. {url} and {preset} are filled in.
_TRAIN = ("train --preset {preset}", "train(ws, '{preset}')")
JOBS = {
    "help": ("--help", "__all__"),
    "status": ("status", "status(ws)"),
    "status-again": ("status", "status(ws)"),
    "audit-vocab": ("audit-vocab", "audit_vocab(ws, 30)"),
    "approve": ("audit-vocab --approve lasagna", "approve(ws, ['lasagna'])"),
    "dialogues-list": ("dialogues list --sample", "list_dialogues(ws, sample=True)"),
    "dialogues-search": ("dialogues list --search station", "list_dialogues(ws, search='station')"),
    "import": ("import small.jsonl", "import_files(ws, 'small.jsonl')"),
    "generate": (
        f"generate --budget 0.03 --base-url {{url}} --price {PRICE}",
        f"generate(ws, pipeline.Order(0.03, endpoint=pipeline.Endpoint('{{url}}', price='{PRICE}')))",
    ),
    "export": ("export --format jsonl --out out.jsonl", "export_data(ws, 'out.jsonl')"),
    "export-sentences": (
        "export --format parquet --data sentences --out out.parquet",
        "export_data(ws, 'out.parquet', 'parquet', 'sentences')",
    ),
    "report": ("report --run model", "write_report(ws, run='model')"),
    "eval": ("eval --short --run model", "evaluate(ws, 'model', short=True)"),
    "chat": ("chat --run model", "Bot.load(ws, 'model').reply(['Hello!']).finish()"),
    "train": _TRAIN,
    "resume": _TRAIN,
    "vocab-use": ("vocab use", "use_wordlist(ws, [])"),
}
INTERFACES = {
    "command": "from pipeline.cli.main import main; main()",
    "python": "import pipeline; ws = pipeline.Workspace(); pipeline.{call}",
}
STOP_AFTER_A_STEP = """
import os
from model.training.trainer import Trainer
Trainer._finish_step = lambda self, state, previous_fraction: (state.save(self.state_file), os._exit(0))
"""


def build_workspace(directory: Path, size: float) -> Workspace:
    """The workspace of this size. It is built under another name, so that an interrupted build is not reused."""
    workspace = Workspace(directory / f"{size:g}")
    temporary = Workspace(directory / f"{size:g}.tmp")
    if not workspace.root.exists():
        reference = build_workspace(directory, 1) if size > 1 else None
        shutil.rmtree(temporary.root, ignore_errors=True)
        started_at = time.monotonic()
        if reference:
            workspaces.multiply_workspace(reference, temporary, round(size))
        else:
            for kind, count in workspaces.REFERENCE_COUNTS.items():
                workspaces.grow_workspace(temporary, kind, round(size * count))
        temporary.root.rename(workspace.root)
        print(f"Built size {size:g} in {time.monotonic() - started_at:.0f} s.", file=sys.stderr)
    return workspace


def train_tiny_run(directory: Path) -> Path:
    """The directory of a tiny model's run."""
    workspace = Workspace(directory / "trained")
    if not workspace.root.exists():
        shutil.copytree(build_workspace(directory, TINY_SIZE).root, workspace.root)
    if not (workspace.runs / "model" / "checkpoint").exists():
        command = ["train", "--preset", "tiny", "--steps", "60", "--run", "model", "--json", "--dir", workspace.root]
        subprocess.run([sys.executable, "-m", "pipeline", *command], cwd=ROOT, check=True, capture_output=True)
    return workspace.runs / "model"


def respond(request: MockRequest) -> str:
    rng = random.Random(request.user)
    if request.repairs:
        return "\n".join(f"{number} I like it." for number, _, _ in request.repairs)
    if "sentence templates" in request.system:
        return "\n".join(islice(workspaces.iter_templates("sentences", rng), sum(request.line_counts)))
    texts = (
        workspaces.iter_templates("exchanges", rng)
        if "dialogue templates" in request.system
        else workspaces.iter_dialogues(rng)
    )
    return "\n\n".join(islice(texts, len(request.line_counts)))


def measure_job(arguments: list[str], directory: Path, limit: float, cpu: bool) -> str:
    """Run Python in `directory`, and give one cell of the table."""
    env = os.environ | {"PYTHONPATH": str(ROOT), "PIPELINE_DIR": "workspace"}
    with (directory / "stdin.txt").open("rb") as stdin, (directory / "log.txt").open("wb") as log:
        times_before = os.times()
        started_at = time.monotonic()
        peak = 0
        child = psutil.Popen([sys.executable, *arguments], cwd=directory, env=env, stdin=stdin, stdout=log, stderr=log)
        while child.poll() is None and time.monotonic() - started_at < limit:
            with suppress(psutil.NoSuchProcess):
                peak = max(peak, child.memory_info().rss)
            time.sleep(0.01)
    seconds = time.monotonic() - started_at
    memory = f"{peak / 1e9:.2f} GB"
    if child.poll() is None:
        child.kill()
        child.wait()
        return f"over {limit:g} s, {memory}"
    if child.returncode:
        print((directory / "log.txt").read_text("utf-8", "replace")[-2000:], file=sys.stderr)
        return "failed"
    return f"{sum(os.times()[2:4]) - sum(times_before[2:4]) if cpu else seconds:.2f} s, {memory}"


def measure_column(size: float, interface: str, url: str, args: argparse.Namespace) -> dict[str, str]:
    cells = {}
    with tempfile.TemporaryDirectory(dir=args.directory) as temporary_directory:
        directory = Path(temporary_directory)
        shutil.copytree(build_workspace(args.directory, size).root, directory / "workspace")
        if {"report", "eval", "chat"} & set(args.only):
            shutil.copytree(train_tiny_run(args.directory), directory / "workspace" / "runs" / "model")
        texts = islice(workspaces.iter_dialogues(random.Random("import")), 100)
        rows = (text.split("\n") for text in texts)
        (directory / "small.jsonl").write_text("".join(json.dumps({"dialog": row}) + "\n" for row in rows), "utf-8")
        (directory / "stdin.txt").write_text("Hello!\n", "utf-8")
        for job in filter(args.only.__contains__, JOBS):
            command, call = (text.format(url=url, preset=args.preset) for text in JOBS[job])
            code = INTERFACES[interface].format(call=call)
            if JOBS[job] is _TRAIN:
                code = STOP_AFTER_A_STEP + code
            cells[job] = measure_job(["-c", code, *command.split()], directory, args.limit, args.cpu)
            print(f"{size:g} {interface} {job}: {cells[job]}", file=sys.stderr)
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory", type=lambda text: Path(text).resolve())
    parser.add_argument("--sizes", type=float, nargs="+", default=[TINY_SIZE, 1, 10])
    parser.add_argument("--only", nargs="+", choices=JOBS, default=list(JOBS), metavar="JOB", help=", ".join(JOBS))
    parser.add_argument("--skip", nargs="+", choices=JOBS, default=[], metavar="JOB")
    parser.add_argument("--interfaces", nargs="+", choices=INTERFACES, default=list(INTERFACES))
    parser.add_argument("--preset", default="16m", help="for train and resume")
    parser.add_argument("--limit", type=float, default=3600, help="seconds, after which a job is stopped")
    parser.add_argument("--cpu", action="store_true", help="give CPU time, for a machine that has other work")
    args = parser.parse_args()
    args.only = [job for job in JOBS if job in args.only and job not in args.skip]
    if "resume" in args.only and "train" not in args.only:
        parser.error("resume needs train")
    args.directory.mkdir(parents=True, exist_ok=True)
    for package in ("model", "pipeline", "prompts", "vocab"):
        compileall.compile_dir(ROOT / package, quiet=1)  # as an install does
    results_path = args.directory / ("cpu.json" if args.cpu else "wall.json")
    table = json.loads(results_path.read_bytes()) if results_path.exists() else {}
    with MockApi(respond) as api:
        for size, interface in product(args.sizes, args.interfaces):
            table.setdefault(f"{size:g}x, {interface}", {}).update(measure_column(size, interface, api.url, args))
            results_path.write_text(json.dumps(table), "utf-8")
    print(f"| Job | {' | '.join(table)} |\n|{'---|' * (len(table) + 1)}")
    for job in JOBS:
        print(f"| {job} | {' | '.join(cells.get(job, 'not run') for cells in table.values())} |")


if __name__ == "__main__":
    main()
