"""How often a repair prompt fixes a line, measured on answers that a model wrote once and never checked.

python -m benchmarks.repair_rate score [DIRECTORY]
python -m benchmarks.repair_rate ask DIRECTORY [FILE]    writes prompts for the starter's OOV turns, or for FILE's
"""

import argparse
from itertools import islice
from pathlib import Path

from pipeline.corpus.filtering import filter_dialogue
from pipeline.corpus.response_parser import parse_repairs, parse_response
from pipeline.generation.request_builder import RequestBuilder
from pipeline.readers import read_file
from pipeline.readers.transcript import parse_dialogues
from pipeline.starter import iter_starter_responses
from pipeline.store.rows import RepairCandidate
from prompts import Prompts
from tests.support.mock_api import parse_repair_lines
from vocab import bundled

ANSWERS_DIRECTORY = Path(__file__).with_name("repairs")
LINES_PER_PROMPT = 2  # in each prompt: few, so that there are many prompts


def load_dialogues(file: Path | None) -> list[tuple[str, ...]]:
    """The dialogues of `file`, or of the starter replies, as they were written."""
    if file:
        return [record for record in read_file(file) if isinstance(record, tuple)]
    return [turns for reply in iter_starter_responses("dialogues") for turns in parse_dialogues(reply.content)]


def write_prompts(directory: Path, file: Path | None, count: int) -> None:
    builder = RequestBuilder(Prompts(), bundled())
    content = "\n\n".join(map("\n".join, load_dialogues(file)))
    texts = (text for text, parse_error in parse_response("dialogues", content, complete=True) if not parse_error)
    results = (filter_dialogue(text.split("\n"), bundled(), {}, allow_truncation=True) for text in texts)
    turns = (RepairCandidate(item, *turn) for item, result in enumerate(results) for turn in result.repairable_turns)
    requests = [
        builder.build_repair_request(batch) for _ in range(count) if (batch := list(islice(turns, LINES_PER_PROMPT)))
    ]
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "prompts.txt").write_text("\n\n".join(request.user for request in requests) + "\n", encoding="utf-8")
    print(f"{requests[0].system}\n\nAnswer each of {directory}/prompts.txt in answers.txt, with a blank line between.")


def score_answers(directory: Path = ANSWERS_DIRECTORY) -> tuple[int, int, int, float]:
    """Prompts, lines, lines repaired, and the length of the answers over that of the lines."""
    prompts, answers = (
        (directory / name).read_text("utf-8").strip().split("\n\n") for name in ("prompts.txt", "answers.txt")
    )
    pairs = [
        (text, parse_repairs(answer, complete=True).get(int(number), ""))
        for prompt, answer in zip(prompts, answers, strict=True)
        for number, text, _ in parse_repair_lines(prompt)
    ]
    repaired_count = sum(bool(new) and not bundled().rejected(new) for _, new in pairs)
    return (
        len(prompts),
        len(pairs),
        repaired_count,
        sum(len(new) for _, new in pairs) / sum(len(old) for old, _ in pairs),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["ask", "score"])
    parser.add_argument("directory", type=Path, nargs="?", default=ANSWERS_DIRECTORY)
    parser.add_argument("file", type=Path, nargs="?")
    parser.add_argument("--count", type=int, default=100)
    args = parser.parse_args()
    if args.action == "ask":
        write_prompts(args.directory, args.file, args.count)
    else:
        prompts, lines, repaired_count, length_ratio = score_answers(args.directory)
        print(
            f"{prompts} prompts: {repaired_count} of {lines} lines repaired ({repaired_count / lines:.1%}), "
            f"at {length_ratio:.2f}x the length"
        )


if __name__ == "__main__":
    main()
