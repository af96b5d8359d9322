"""The chat format, `[<memory>…]<user>…<bot>…<eos><user>…<bot>…<eos>`, as token ids and as Jinja and Go templates."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from model.tokenizer import SPECIAL_TOKENS, Tokenizer


@dataclass(frozen=True)
class Dialogue:
    """Alternating turns, the user's first. A dialogue that ends with the user's turn is a prompt."""

    turns: tuple[str, ...]
    memory: str = ""


class EncodedDialogue(NamedTuple):
    ids: list[int]
    loss_mask: list[bool]  # true for the tokens of a bot turn and for its <eos>


def encode_dialogue(tokenizer: Tokenizer, dialogue: Dialogue) -> EncodedDialogue:
    """The token ids of a dialogue, and their loss mask. A prompt ends with `<bot>`."""
    ids = [tokenizer.memory, *tokenizer.encode(dialogue.memory)] if dialogue.memory else []
    loss_mask = [False] * len(ids)
    for index, turn in enumerate(dialogue.turns):
        is_bot_turn = index % 2 == 1
        text_ids = tokenizer.encode(turn)
        turn_ids = [*text_ids, tokenizer.eos] if is_bot_turn else [tokenizer.user, *text_ids, tokenizer.bot]
        ids += turn_ids
        loss_mask += [is_bot_turn] * len(turn_ids)
    return EncodedDialogue(ids, loss_mask)


# Other runtimes tokenize the rendered template as one string, so a typed "<bot>" would become the special token.
# Both templates therefore insert a space after its first character. System and developer messages are the memory.
# An empty assistant message must be rendered: otherwise llama-server's template analysis returns "<eos>" as text.
_JINJA_TEMPLATE = """
{% set state = namespace(memory='', turns='', text='') %}
{% for message in messages %}
    {% if message['content'] is string %}
        {% set state.text = message['content'] %}
    {% else %}
        {% set state.text = '' %}
        {% for part in message['content'] or [] %}
            {% if part['text'] %}
                {% set state.text = state.text + (' ' if state.text else '') + part['text'] %}
            {% endif %}
        {% endfor %}
    {% endif %}
    {% for token in SPECIAL_TOKENS %}
        {% set state.text = state.text.replace(token, token[:1] + ' ' + token[1:]) %}
    {% endfor %}
    {% if message['role'] == 'user' %}
        {% set state.turns = state.turns + '<user>' + state.text %}
    {% elif message['role'] == 'assistant' and message['content'] is defined and message['content'] is not none %}
        {% set state.turns = state.turns + '<bot>' + state.text + '<eos>' %}
    {% elif (message['role'] == 'system' or message['role'] == 'developer') and state.text %}
        {% set state.memory = state.memory + (' ' if state.memory else '<memory>') + state.text %}
    {% endif %}
{% endfor %}
{{ state.memory + state.turns }}
{% if add_generation_prompt %}{{ '<bot>' }}{% endif %}
"""

# Go templates have no string replacement, so "escape" copies its argument one byte at a time.
# Ollama fills the whole context with the prompt, so the template drops the oldest exchanges to leave room for a reply.
_OLLAMA_TEMPLATE = """
{{ define "escape" }}
    {{ range $offset := len . }}
        {{ $suffix := slice $ $offset }}
        {{ slice $suffix 0 1 }}
        {{ if or SPECIAL_TOKEN_TESTS }} {{ end }}
    {{ end }}
{{ end }}
{{ $memory := "" }}
{{ $lastUserIndex := 0 }}
{{ range $index, $message := .Messages }}
    {{ if eq .Role "user" }}
        {{ $lastUserIndex = $index }}
    {{ else if and .Content (eq .Role "system" "developer") }}
        {{ $memory = print $memory (and $memory " ") .Content }}
    {{ end }}
{{ end }}
{{ if $memory }}<memory>{{ template "escape" $memory }}{{ end }}
{{ $isIncluded := false }}
{{ range $index, $message := .Messages }}
    {{ if and (eq .Role "user") (not $isIncluded) }}
        {{ $remainingText := $memory }}
        {{ range slice $.Messages $index }}{{ $remainingText = print $remainingText "    " .Content }}{{ end }}
        {{ $isIncluded = or (eq $index $lastUserIndex) (le (len $remainingText) MAX_PROMPT_BYTES) }}
    {{ end }}
    {{ if and $isIncluded (eq .Role "user") }}<user>{{ template "escape" .Content }}
    {{ else if and $isIncluded .Content (eq .Role "assistant") }}<bot>{{ template "escape" .Content }}<eos>
    {{ end }}
{{ end }}
<bot>
"""


def build_jinja_template(special_tokens: Sequence[str]) -> str:
    """The chat template for transformers and llama.cpp."""
    return _join_lines(_JINJA_TEMPLATE).replace("SPECIAL_TOKENS", json.dumps(special_tokens, ensure_ascii=False))


def build_ollama_template(special_tokens: Sequence[str], max_prompt_bytes: int) -> str:
    """The chat template for Ollama. Earlier exchanges are included while the text fits in `max_prompt_bytes`."""
    tests = [
        f'(eq (printf "%.{len(token)}s" $suffix) {json.dumps(token, ensure_ascii=False)})' for token in special_tokens
    ]
    template = _join_lines(_OLLAMA_TEMPLATE).replace("MAX_PROMPT_BYTES", str(max_prompt_bytes))
    return template.replace("SPECIAL_TOKEN_TESTS", " ".join(tests))


def list_special_tokens(tokenizer: Tokenizer) -> list[str]:
    return [tokenizer.decode([token_id]) for token_id in sorted(tokenizer.special_ids)]


def _join_lines(template: str) -> str:
    """Remove the line breaks and indentation, which would otherwise be part of the prompt."""
    return "".join(line.strip() for line in template.splitlines())


CHAT_TEMPLATE = build_jinja_template(SPECIAL_TOKENS)
