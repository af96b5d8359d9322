"""chrF on held-out questions, and training time: plainchat beside the usual tutorial's encoder-decoder.

    python -m benchmarks.korean_chat ChatbotData.csv --baseline baseline.json

The baseline is trained once and saved. While its file exists, only plainchat is trained, by default for half as long.
If you choose settings by the dev table, report the test table alone.
Neither system is trained on either.
"""

import argparse
import csv
import hashlib
import json
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import fmean

import torch
from sacrebleu.metrics.chrf import CHRF

from benchmarks.seq2seq import Seq2Seq
from model.inference.sampling import Sampling
from pipeline.chat.session import Chat
from pipeline.readers import read_file
from vocab import normalize

Pairs = list[tuple[str, str]]


@dataclass(frozen=True)
class Result:
    """`seconds` includes training the tokenizer."""

    name: str
    seconds: float
    replies: dict[str, str]


def load_splits(path: Path) -> dict[str, Pairs]:
    """5% each for "test" and "dev". Questions that differ only in spaces, case or punctuation share a split."""
    splits: dict[str, Pairs] = {"test": [], "dev": [], "train": []}
    for record in read_file(path):
        if isinstance(record, tuple):
            question, answer = map(normalize, record[:2])
            digest = hashlib.sha256(re.sub(r"\W", "", question.casefold()).encode("utf-8")).digest()
            splits[{0: "test", 1: "dev"}.get(int.from_bytes(digest) % 20, "train")].append((question, answer))
    return splits


def run_baseline(train: Pairs, questions: list[str], minutes: float, learning_rate: float, seed: int) -> Result:
    start_time = time.perf_counter()
    baseline = Seq2Seq(train, seed)
    losses = baseline.train(minutes * 60, learning_rate)
    seconds = time.perf_counter() - start_time
    final_losses = losses[-50:]
    name = (
        f"nn.Transformer (rate {learning_rate:g}, {len(losses)} steps, training loss {fmean(final_losses):.2f}, "
        f"{torch.get_num_threads()} threads)"
    )
    return Result(name, seconds, dict(zip(questions, baseline.generate_replies(questions), strict=True)))


def run_plainchat(train: Pairs, questions: list[str], options: list[str]) -> Result:
    """The real commands. The time is all of `pipeline train`, from the start of its process."""
    with tempfile.TemporaryDirectory() as directory:
        csv_path = Path(directory, "train.csv")
        workspace = str(Path(directory, "workspace"))
        with csv_path.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([("Q", "A"), *train])

        def run_command(*args: str) -> float:
            start_time = time.perf_counter()
            subprocess.run([sys.executable, "-m", "pipeline", *args, "--dir", workspace], stdout=sys.stderr, check=True)
            return time.perf_counter() - start_time

        import_seconds = run_command("import", "--no-filter", str(csv_path))
        seconds = run_command("train", "--no-scorecard", *options)
        chat = Chat.load(workspace, sampling=Sampling(temperature=0))
        replies = {}
        for question in questions:
            chat.reset()
            replies[question] = chat.say(question)
    return Result(f"plainchat ({' '.join(options)}; import took {import_seconds:.0f} s)", seconds, replies)


def print_report(results: list[Result], held_out: Pairs) -> None:
    print(f"| System | Training, s | chrF on {len(held_out)} questions (95% interval) | Distinct replies |")
    print("|---|---|---|---|")
    for result in results:
        replies = [result.replies[question] for question, _ in held_out]
        score = CHRF().corpus_score(replies, [[answer for _, answer in held_out]], n_bootstrap=1000)
        print(f"| {result.name} | {result.seconds:.0f} | {score.format(score_only=True)} | {len(set(replies))} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", type=Path, help="questions and answers")
    parser.add_argument("--baseline", type=Path, required=True, help="where the baseline's result is kept")
    parser.add_argument("--minutes", type=float, default=8, help="the baseline's training time")
    parser.add_argument("--learning-rate", type=float, default=5e-4, help="the baseline's peak rate")
    parser.add_argument("--baseline-only", action="store_true")
    parser.add_argument("--preset", default="small")
    parser.add_argument("--our-minutes", type=float, help="default: half the baseline's time, less 5 s to spare")
    parser.add_argument("--seed", type=int, default=0)
    args, train_options = parser.parse_known_args()  # the rest goes to `pipeline train`

    splits = load_splits(args.file)
    train = splits["train"]
    questions = [question for question, _ in splits["test"] + splits["dev"]]
    fingerprint = hashlib.sha256(json.dumps(splits).encode("utf-8")).hexdigest()
    if not args.baseline.exists():
        result = run_baseline(train, questions, args.minutes, args.learning_rate, args.seed)
        args.baseline.parent.mkdir(parents=True, exist_ok=True)
        args.baseline.write_text(json.dumps({"data": fingerprint, "result": asdict(result)}), encoding="utf-8")
    saved = json.loads(args.baseline.read_bytes())
    if saved["data"] != fingerprint:
        parser.error(f"{args.baseline} is from other data. Give another --baseline.")
    baseline = Result(**saved["result"])

    [(most_common_answer, _)] = Counter(answer for _, answer in train).most_common(1)
    results = [Result("Always the commonest answer", 0, dict.fromkeys(questions, most_common_answer)), baseline]
    if not args.baseline_only:
        minutes = args.our_minutes or max(baseline.seconds / 2 - 5, 3) / 60
        options = ["--preset", args.preset, "--minutes", f"{minutes:.2f}", "--seed", str(args.seed), *train_options]
        results.append(run_plainchat(train, questions, options))
    for name, pairs in {"dev": splits["dev"], "test": splits["test"], "both": splits["dev"] + splits["test"]}.items():
        print(f"\n{name}")
        print_report(results, pairs)


if __name__ == "__main__":
    main()
