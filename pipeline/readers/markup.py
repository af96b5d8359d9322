"""Separates utterances from markup: reasoning, tool calls, chat templates and terminal escapes."""

import re
from itertools import pairwise

from pipeline.readers.records import Message

_ANSI_ESCAPE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\([A-Z0-9])")

_REASONING_TAGS = "think|thinking|thought|reasoning|reflection|scratchpad|seed:think"
_TOOL_TAGS = "(?:tool|function)_?(?:calls?|use|responses?|results?)"
_CLOSING_REASONING_TAG = rf"</(?:{_REASONING_TAGS})>|\[/THINK\]|<\|end_of_thought\|>|◁/think▷"
_REASONING_BLOCK = re.compile(
    rf"(?:<(?P<tag>{_REASONING_TAGS})>|\[THINK\]|<\|begin_of_thought\|>|◁think▷)"
    r".*?(?:(?P<end></(?P=tag)>|\[/THINK\]|<\|end_of_thought\|>|◁/think▷)|\Z)",
    re.DOTALL | re.IGNORECASE,
)
_REASONING_WITHOUT_OPENING_TAG = re.compile(rf"\A.*(?:{_CLOSING_REASONING_TAG})", re.DOTALL | re.IGNORECASE)
_HARMONY_ANALYSIS = re.compile(r"\A\s*<\|channel\|>analysis.*?(?:<\|channel\|>final<\|message\|>|\Z)", re.DOTALL)
_TOOL_BLOCK = re.compile(rf"<(?P<tag>{_TOOL_TAGS})>.*?(?:(?P<end></(?P=tag)>)|\Z)", re.DOTALL)
_JSON_TOOL_CALL = re.compile(
    rf"(?:<(?P<tag>{_TOOL_TAGS})>\s*\{{|\[TOOL_CALLS\]|<\|python_tag\|>).*?(?:</(?P=tag)>|\Z)", re.DOTALL
)
_ANSWER_TAG = re.compile(r"</?(?:answer|output|final_answer)>|<\|(?:begin|end)_of_solution\|>")

_SPECIAL_TOKEN = re.compile(
    r"<\|(?:im_end|eot_id|eom_id|end|return|call|endoftext|(?:begin|end)_of_text|startoftext)\|>"
    r"|<end_of_turn>|<｜(?:begin|end)▁of▁sentence｜>|\A\s*(?:<s>|<bos>)|(?:</s>|<eos>)\s*(?:<s>\s*)?\Z"
)
_DOCUMENT_SEPARATOR = re.compile(r"^<\|endoftext\|>|<\|endoftext\|>$", re.MULTILINE)
_TEMPLATE_ROLES = "system|user|assistant|human|prompter|bot|tool"
# Each alternative captures the role of the message that follows it.
_ROLE_TOKEN = re.compile(
    r"<\|im_start\|>\s?(\w+)(?:<\|im_sep\|>)?"  # ChatML
    r"|<\|start_header_id\|>(\w+)<\|end_header_id\|>"  # Llama 3
    r"|<start_of_turn>(\w+)"  # Gemma
    r"|<\|start\|>(?:\w+<\|channel\|>(analysis|commentary)|(\w+))[^<]{0,80}(?:<\|\w+\|>[^<]{0,80}){0,2}?<\|message\|>"
    rf"|<[|｜]({_TEMPLATE_ROLES})[|｜]>"  # Zephyr, Phi, DeepSeek
    rf"|<({_TEMPLATE_ROLES})>:"  # OIG
    r"|\[(/?INST)\]",  # Llama 2, Mistral
    re.IGNORECASE,
)
_ROLE_HEADING = re.compile(
    r"### ?(System|Human|User|Assistant|Instruction|Input|Response|Question|Answer):"  # Alpaca, Guanaco
    r"|(?:\A\s*|\n\n)(Human|Assistant):"
)
_ALPACA_PREAMBLE = "Below is an instruction"
_TEMPLATE_START = re.compile(rf"[<\[#]|Human:|Assistant:|{_ALPACA_PREAMBLE}")
_TEMPLATE_START_CHARS = 200
_LLAMA_SYSTEM_PROMPT = re.compile(r"\A\s*<<SYS>>.*?<</SYS>>", re.DOTALL)
_ROLE_BY_MARKER = {
    **dict.fromkeys(("inst", "instruction", "input", "question"), "user"),
    **dict.fromkeys(("/inst", "response", "answer"), "bot"),
    **dict.fromkeys(("commentary", "functions"), "tool"),
}


def remove_ansi_escapes(text: str) -> str:
    return _ANSI_ESCAPE.sub("", text) if "\x1b" in text else text


def remove_document_separators(text: str) -> str:
    """A passage without the `<|endoftext|>` lines that separate the documents of a pretraining file."""
    return _DOCUMENT_SEPARATOR.sub("", text).strip("\n") if "<|endoftext|>" in text else text


def remove_reasoning(text: str) -> str:
    """A model's output without its reasoning. The opening tag may be absent: some chat templates supply it."""
    result = _REASONING_BLOCK.sub(_remove_block, text)
    result = _REASONING_WITHOUT_OPENING_TAG.sub("", result)
    result = _HARMONY_ANALYSIS.sub("", result)
    return text if result == text else _ANSWER_TAG.sub("", result)


def extract_utterance(text: str, *, is_user: bool) -> str:
    """`text` without tool calls, tool results, special tokens and, unless `is_user`, reasoning."""
    if not ("<" in text or "[" in text or "◁" in text):
        return text
    if not is_user:
        text = remove_reasoning(text)
    text = _JSON_TOOL_CALL.sub("", text)
    text = _TOOL_BLOCK.sub(_remove_block, text)
    return _SPECIAL_TOKEN.sub("", text)


def starts_with_role_token(text: str) -> bool:
    """Whether `text` starts with a special token of a chat template, such as `<|im_start|>user`."""
    return _ROLE_TOKEN.match(_SPECIAL_TOKEN.sub("", text[:_TEMPLATE_START_CHARS]).lstrip()) is not None


def parse_chat_template(text: str) -> list[Message] | None:
    """The messages of a dialogue that was rendered with a chat template, or None for any other text."""
    prefix = text[:_TEMPLATE_START_CHARS].lstrip()
    if not _TEMPLATE_START.match(prefix):
        return None
    if starts_with_role_token(prefix):
        markers = list(_ROLE_TOKEN.finditer(text))
    elif prefix.startswith(_ALPACA_PREAMBLE) or _ROLE_HEADING.match(prefix):
        markers = list(_ROLE_HEADING.finditer(text))
    else:
        return None
    spans = pairwise([*(marker.start() for marker in markers), len(text)])
    messages = []
    for marker, (_, end) in zip(markers, spans, strict=True):
        name = next(filter(None, marker.groups())).lower()
        content = _LLAMA_SYSTEM_PROMPT.sub("", text[marker.end() : end])
        messages.append((_ROLE_BY_MARKER.get(name, name), content))
    return messages or None


def _remove_block(match: re.Match[str]) -> str:
    """Delete a block. A tag inside a line that is never closed is a mention of the tag, and stays."""
    if match["end"]:
        return ""
    line_prefix = match.string[: match.start()].rpartition("\n")[2]
    return match[0] if line_prefix.strip() else ""
