"""How much of a server's concurrency limit `generate` uses, with a 5-second latency. A simulation on loopback.

python -m benchmarks.concurrency [--concurrency-limit 200] [--budget 10]
"""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from statistics import fmean

from benchmarks.repair_rate import load_dialogues
from tests.support.mock_api import PRICE, MockApi, MockRequest


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--concurrency-limit", type=int, default=200)
    parser.add_argument("--budget", type=float, default=10)
    args = parser.parse_args()
    lines = [turn for turns in load_dialogues(None) for turn in turns]
    rng = random.Random(0)

    def respond(request: MockRequest) -> str:
        """Full-size responses of shuffled starter lines, so that filtering them takes realistic time."""
        if request.repairs:
            return "\n".join(f"{number} That is fine." for number, _, _ in request.repairs)
        return "\n\n".join("\n".join(rng.choices(lines, k=length)) for length in request.line_counts)

    samples = []  # (fraction of the budget spent, utilization)
    api = MockApi(respond, delay=5, concurrency_limit=args.concurrency_limit)
    with api, tempfile.TemporaryDirectory() as directory:
        options = f"--only dialogues --budget {args.budget} --base-url {api.url} --price {PRICE}".split()
        started_at = time.monotonic()
        with subprocess.Popen([sys.executable, "-m", "pipeline", "generate", "--dir", directory, *options]) as process:
            while process.poll() is None:
                samples.append((api.bill / args.budget, api.active_count / args.concurrency_limit))
                time.sleep(0.05)
        elapsed_seconds = time.monotonic() - started_at

    def format_utilization(start: float, end: float) -> str:
        return f"{fmean([utilization for spent, utilization in samples if start <= spent < end] or [0]):.0%}"

    print(f"{elapsed_seconds:.0f} s, ${api.bill:.4f} billed")
    print(f"{len(api.requests)} requests accepted, {api.rate_limited_count} rate-limited")
    print("utilization by budget decile:", *(format_utilization(index / 10, (index + 1) / 10) for index in range(10)))
    print(f"utilization: {format_utilization(0.2, 0.8)} from 20% to 80% of the budget")
    print(f"             {format_utilization(0, 1)} overall")


if __name__ == "__main__":
    main()
