"""The checker's throughput and coverage on a text file, line by line: `python -m benchmarks.checker FILE [FILE...]`."""

import sys
import time
from pathlib import Path

from vocab import bundled, normalize, words


def benchmark_file(path: Path) -> None:
    lines = [line for line in path.read_text(encoding="utf-8").replace("__eou__", "").splitlines() if line.strip()]
    megabytes = path.stat().st_size / 1e6
    wordlist = bundled().with_words([])  # a copy with an empty cache
    start_time = time.perf_counter()
    oov_words_by_line = [wordlist.rejected(line) for line in lines]
    check_end_time = time.perf_counter()
    for line in lines:
        normalize(line)
    normalize_end_time = time.perf_counter()
    coverage = 1 - sum(map(len, oov_words_by_line)) / sum(len(words(line)) for line in lines)
    clean_fraction = oov_words_by_line.count([]) / len(lines)
    check_seconds = check_end_time - start_time
    print(f"{path.name}: {len(lines):,} lines, {clean_fraction:.1%} clean, coverage {coverage:.1%}")
    print(f"  rejected: {megabytes / check_seconds:.1f} MB/s, {len(lines) / check_seconds:,.0f} lines/s")
    print(f"  normalize: {megabytes / (normalize_end_time - check_end_time):.1f} MB/s")


if __name__ == "__main__":
    for name in sys.argv[1:]:
        benchmark_file(Path(name))
