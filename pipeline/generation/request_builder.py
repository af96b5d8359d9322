"""Samples plans and builds prompts from them. A kind's system prompt is constant, so that the server can cache it."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import batched
from random import Random

from pipeline.corpus.slots import Slots
from pipeline.readers.scenes import Scene, read_scenes
from pipeline.store.rows import RepairCandidate
from prompts import PlanOption, Prompts
from vocab import WordList

# Dialogues, sentence templates, dialogue templates or lines to repair in one full-size request.
FULL_BATCH_SIZES = {"dialogues": 40, "sentences": 100, "exchanges": 40, "repairs": 80}
SENTENCES_PER_PLAN = 5
TOKENS_PER_LINE = 13  # billed output, on average
MAX_TOKENS_MULTIPLIER = 1.8  # max_tokens over the expected output
MAX_TOKENS_MARGIN = 100
SUGGESTED_WORD_COUNT = 2  # in a dialogue plan
SWITCH_EVENT = "switch"  # the entry of parts.toml that gets a second scene
RANDOM_SLOT_PROBABILITY = 0.3  # that a dialogue template's fact is of any class, not one from the `facts` table

SINGLE_PROMPT_MIN_LINES = 6  # for max_tokens: small models write longer turns than planned
SINGLE_PROMPT_TEMPERATURE = 0.8
CHARS_PER_REPAIRED_TOKEN = 3
REPAIR_LINE_OVERHEAD_TOKENS = 4


@dataclass(frozen=True)
class Request:
    kind: str
    system: str
    user: str
    lines: int  # of output that it asks for
    turns: tuple[RepairCandidate, ...] = ()  # the lines of a repair request, in the order of their numbers
    temperature: float = 1.0

    @property
    def expected_tokens(self) -> int:
        return self.lines * TOKENS_PER_LINE

    @property
    def max_tokens(self) -> int:
        return MAX_TOKENS_MARGIN + int(self.expected_tokens * MAX_TOKENS_MULTIPLIER)


@dataclass(frozen=True, kw_only=True)
class DialoguePlan:
    line_count: int
    scene: Scene
    mood: PlanOption
    opening: PlanOption
    events: list[tuple[PlanOption, Scene | None]]  # one for each later user turn, with the scene that it switches to
    suggested_words: list[str]

    def format_line(self) -> str:
        events = [f"{event.name} to {scene.topic}" if scene else event.name for event, scene in self.events]
        fields = (
            str(self.line_count),
            self.scene.topic,
            f"{self.scene.user}, {self.scene.bot}",
            self.mood.name,
            "; ".join(events),
            self.opening.name,
            " ".join(self.suggested_words),
        )
        return "|".join(fields)


class RequestBuilder:
    """Set `avoided_words` to words that keep being rejected, and `underrepresented_words` to those the corpus lacks."""

    def __init__(self, prompts: Prompts, wordlist: WordList) -> None:
        self.avoided_words: Sequence[str] = ()
        self.underrepresented_words: Sequence[str] = ()
        self._prompts = prompts
        self._scenes = read_scenes(prompts.scenes_path)
        self._slots = Slots(wordlist)
        self.fact_slots = [name for name, kind in self._slots.kinds.items() if kind not in ("other", "adjective")]
        self._scenes_by_bot_role: dict[str, list[Scene]] = {}
        for scene in self._scenes:
            self._scenes_by_bot_role.setdefault(scene.bot, []).append(scene)
        words = prompts.render("words", headwords=" ".join(sorted(wordlist.headwords)), names=" ".join(wordlist.names))
        legends = {group: self._format_options(group) for group in ("events", "openings", "recalls")}
        legends["slots"] = prompts.render("slots", classes=self._format_slot_classes())
        self._system_prompts = {
            (kind, with_list): prompts.render(f"{kind}.system", words=words if with_list else "", **legends)
            for kind in FULL_BATCH_SIZES
            for with_list in (False, True)
        }

    def build_request(self, kind: str, number: int, size: int, with_list: bool = True) -> Request:
        """A request for `size` dialogues or templates. Its `number` in the workspace seeds the plans."""
        rng = Random(f"{kind} {number}")
        if kind == "sentences":
            counts = [len(batch) for batch in batched(range(size), SENTENCES_PER_PLAN, strict=False)]
            indexed_counts = enumerate(counts, number * len(counts))
            plan_lines = [self._plan_sentences(rng, count, index) for index, count in indexed_counts]
        elif kind == "dialogues":
            counts = [self._sample_line_count(rng) for _ in range(size)]
            plan_lines = [self._plan_dialogue(rng, count).format_line() for count in counts]
        else:
            counts = [self._sample_line_count(rng) for _ in range(size)]
            plan_lines = [self._plan_dialogue_template(rng, count) for count in counts]
        avoid = self._prompts.render("avoid", rejected=" ".join(self.avoided_words)) if self.avoided_words else ""
        user_prompt = self._prompts.render(f"{kind}.user", count=size, plans="\n".join(plan_lines), avoid=avoid)
        return Request(kind, self._system_prompts[kind, with_list], user_prompt, sum(counts))

    def build_single_request(self, number: int) -> Request:
        """One dialogue, planned in plain sentences. Small local models cannot follow a table of plans."""
        rng = Random(f"single {number}")
        plan = self._plan_dialogue(rng, self._sample_line_count(rng))
        events = [f"changes the topic to {scene.topic}" if scene else event.description for event, scene in plan.events]
        user_prompt = self._prompts.render(
            "single.user",
            lines=plan.line_count,
            scene=plan.scene.topic,
            user=plan.scene.user,
            bot=plan.scene.bot,
            mood=plan.mood.name,
            opening=_use_speaker_labels(plan.opening.description),
            event=_use_speaker_labels("; then ".join(events)) or "says nothing more",
            required=" ".join(plan.suggested_words) or "any",
        )
        return Request(
            kind="dialogues",
            system=self._prompts.render("single.system"),
            user=user_prompt,
            lines=max(plan.line_count, SINGLE_PROMPT_MIN_LINES),
            temperature=SINGLE_PROMPT_TEMPERATURE,
        )

    def build_repair_request(self, turns: Sequence[RepairCandidate], with_list: bool = True) -> Request:
        lines = [f"{number} {turn.text} [{' '.join(turn.words)}]" for number, turn in enumerate(turns, 1)]
        user_prompt = self._prompts.render("repairs.user", count=len(turns), plans="\n".join(lines))
        token_count = sum(len(turn.text) // CHARS_PER_REPAIRED_TOKEN + REPAIR_LINE_OVERHEAD_TOKENS for turn in turns)
        return Request(
            kind="repairs",
            system=self._system_prompts["repairs", with_list],
            user=user_prompt,
            lines=token_count // TOKENS_PER_LINE + 1,
            turns=tuple(turns),
        )

    def _plan_dialogue(self, rng: Random, line_count: int) -> DialoguePlan:
        scene = rng.choice(self._scenes)
        other_scenes = self._scenes_by_bot_role[scene.bot]  # the bot keeps its role through a change of subject
        events: list[tuple[PlanOption, Scene | None]] = []
        for lines_so_far in range(4, line_count + 1, 2):
            event = self._sample_option(rng, "events", lines_so_far)
            events.append((event, rng.choice(other_scenes) if event.name == SWITCH_EVENT else None))
        word_count = min(len(self.underrepresented_words), SUGGESTED_WORD_COUNT)
        return DialoguePlan(
            line_count=line_count,
            scene=scene,
            mood=self._sample_option(rng, "moods", line_count),
            opening=self._sample_option(rng, "openings", line_count),
            events=events,
            suggested_words=rng.sample(self.underrepresented_words, word_count),
        )

    def _plan_sentences(self, rng: Random, count: int, plan_index: int) -> str:
        slot = list(self._slots.kinds)[plan_index % len(self._slots.kinds)]  # round-robin, to cover every class
        return f"{count}|{{{slot}}}|{self._sample_option(rng, 'sentences').name}"

    def _plan_dialogue_template(self, rng: Random, line_count: int) -> str:
        slot = self._sample_option(rng, "facts").name
        if slot not in self._slots.kinds or rng.random() < RANDOM_SLOT_PROBABILITY:
            slot = rng.choice(self.fact_slots)
        recall = self._sample_option(rng, "recalls", line_count)
        return f"{line_count}|{{{slot}}}|{recall.name}|{rng.choice(self._scenes).topic}"

    def _sample_line_count(self, rng: Random) -> int:
        return int(self._sample_option(rng, "lengths").name)

    def _sample_option(self, rng: Random, group: str, line_count: int = 0) -> PlanOption:
        options = self._prompts.plan_options[group]
        eligible_options = [option for option in options if option.min_lines <= line_count] or options
        return rng.choices(eligible_options, [option.weight for option in eligible_options])[0]

    def _format_options(self, group: str) -> str:
        return "\n".join(f"{option.name}: {option.description}" for option in self._prompts.plan_options[group])

    def _format_slot_classes(self) -> str:
        classes_by_kind: dict[str, list[str]] = {}
        for name, kind in self._slots.kinds.items():
            classes_by_kind.setdefault(kind, []).append(f"{name} ({', '.join(self._slots.words(name)[:3])})")
        return "\n".join(f"{kind}: {'; '.join(classes)}" for kind, classes in classes_by_kind.items())


def _use_speaker_labels(description: str) -> str:
    return description.replace("the user", "A").replace("the bot", "B")
