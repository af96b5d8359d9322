from collections import Counter

import pytest

from pipeline.corpus.diversity import find_underrepresented_words
from pipeline.generation.request_builder import RequestBuilder
from pipeline.readers.scenes import Scene, read_scenes
from prompts import PromptError, Prompts
from vocab import bundled


def parse_plans(request):
    return [line.split("|") for line in request.user.splitlines() if "|" in line]


def test_plans_vary_in_length_scene_and_events():
    prompts = Prompts()
    builder = RequestBuilder(prompts, bundled())
    requests = [builder.build_request("dialogues", number, 40) for number in range(100)]
    planned = [plan for request in requests for plan in parse_plans(request)]
    lengths = Counter(int(plan[0]) for plan in planned)
    assert set(lengths) == set(range(2, 13, 2))
    assert max(lengths.values()) < 0.4 * len(planned)
    assert len({plan[1] for plan in planned}) >= 600
    events = [plan[4].split("; ") for plan in planned if plan[4]]
    assert [len(row) for row in events] == [int(plan[0]) // 2 - 1 for plan in planned if plan[0] != "2"]
    event_counts = Counter(event.split(" to ")[0] for row in events for event in row)
    assert min(event_counts["switch"], event_counts["vague"]) > 0.1 * event_counts.total()
    topics = {scene.topic for scene in read_scenes(prompts.scenes_path)}
    assert {event.removeprefix("switch to ") for row in events for event in row if "switch" in event} <= topics
    assert len({request.system for request in requests}) == 1
    assert "$" not in requests[0].system + requests[0].user


def test_required_words_are_those_that_the_corpus_lacks():
    builder = RequestBuilder(Prompts(), bundled())
    unused = set(list(bundled().headwords)[:2000])
    counts = {form: 5 for word, forms in bundled().headwords.items() if word not in unused for form in forms}
    builder.underrepresented_words = find_underrepresented_words(bundled(), counts)
    required = {word for plan in parse_plans(builder.build_request("dialogues", 1, 40)) for word in plan[6].split()}
    assert len(required) > 30
    assert required <= unused


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("s.txt", "# mine\nat the dock, at night | sailor | guard\n\nfishing\n"),
        ("s.txt", "\ufeffat the dock, at night\tsailor\tguard\r\nfishing\r\n"),
        ("s.txt", "sep=;\nat the dock, at night ; sailor ; guard\n\nfishing;;\n"),
        ("s.csv", 'My scenes,,\nScene,User,Bot\n"at the dock, at night",sailor,guard\n,,\nfishing,,\n'),
        ("s.csv", 'id,Bot role,User role,Scene\n1,guard,sailor,"at the\xa0dock,\nat night"\n2,,,fishing\n'),
        ("s.csv", "SCENE;user;bot\nat the dock, at night;sailor;guard\nfishing;;\n"),
    ],
)
def test_own_scenes_as_people_save_them(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert read_scenes(Prompts(scenes=tmp_path / name).scenes_path) == [
        Scene("at the dock, at night", "sailor", "guard"),
        Scene("fishing"),
    ]


def test_own_prompts_replace_the_bundled_ones_and_are_not_overwritten(cli, tmp_path):
    directory = tmp_path / "mine"
    directory.mkdir()
    (directory / "dialogues.system.txt").write_text("Write like a pirate, for $5. {x}", encoding="utf-8")
    cli("prompts", directory)
    assert (
        RequestBuilder(Prompts(directory), bundled()).build_request("dialogues", 1, 2).system
        == "Write like a pirate, for $5. {x}"
    )
    (directory / "parts.toml").write_text("[lengths]\n3 = 1", encoding="utf-8")
    with pytest.raises(PromptError, match=r"parts\.toml"):
        Prompts(directory)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("scenes.txt", "a shop\n" * 1_500_000, "more than 10,000,000 characters"),
        ("repairs.system.txt", "x" * 10_000_001, "more than 10,000,000 characters"),
        ("parts.toml", "a = " + "[" * 5000, r"parts\.toml"),
    ],
    ids=["scenes", "prompt", "nesting"],
)
def test_an_enormous_prompt_file_is_refused(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text, encoding="utf-8")
    with pytest.raises(PromptError, match=cause):
        Prompts(tmp_path)
