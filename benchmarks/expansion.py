"""Time and memory to filter, deduplicate and store 4.6M sentences.

The templates are the starter's, with words around them so that there are enough distinct ones.

python -m benchmarks.expansion [--sentences 4600000] [--dir WORKSPACE]
"""

import argparse
import tempfile
import threading
import time

import psutil

from benchmarks.workspaces import REFERENCE_COUNTS, grow_workspace
from pipeline.workspace import Workspace


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sentences", type=int, default=REFERENCE_COUNTS["sentences"])
    parser.add_argument("--dir")
    args = parser.parse_args()
    peak_bytes = 0

    def sample_memory() -> None:
        nonlocal peak_bytes
        while True:
            peak_bytes = max(peak_bytes, psutil.Process().memory_info().rss)
            time.sleep(0.05)

    threading.Thread(target=sample_memory, daemon=True).start()
    with tempfile.TemporaryDirectory() as temporary_directory:
        started_at = time.monotonic()
        sentence_count = grow_workspace(Workspace(args.dir or temporary_directory), "sentences", args.sentences)
        seconds = time.monotonic() - started_at
        print(f"{sentence_count:,} sentences in {seconds:.1f} s, peak memory {peak_bytes / 1e9:.2f} GB")


if __name__ == "__main__":
    main()
