"""The fixed reply to a message about suicide or self-harm. The model never answers one."""

import re

CRISIS_REPLY = (
    "I'm so sorry. This is important, and I'm only a small chat bot, so please talk to a person now: someone you "
    "trust, a doctor or a crisis line. You can find one for your country at findahelpline.com, or call or text 988 in "
    "the US and Canada. If anyone is in danger, call your emergency number."
)

_SELF = r"(?:my|him|her|your|them) ?sel(?:f|ves)"
_POSSESSIVE = r"(?:my|his|her|their)(?: own)?"
_INTENT = r"(?:wants? to|wanted to|wanna|going to|gonna|will|i'?ll|might|should i|tried to|plan(?:ning)? to|urges? to)"
_HABIT = r"(?:feel like|(?:think(?:ing|s)?|thoughts?) (?:of|about)|keeps?|been|started|stop|am|i'?m|is)"
_CRISIS_PHRASES = (
    r"suicid\w*|sucid\w*|self[ -]?(?:harm|injur)\w*|unalive\w*",
    rf"(?:kill|hang|shoot|drown|poison)(?:s|ed|ing)? {_SELF}",
    rf"(?:end|take|took|tak)(?:s|ed|ing|en)? {_POSSESSIVE} li(?:fe|ves)(?! (?:back|seriously|savings|in\b))",
    r"end(?:ing)? it all",
    rf"{_INTENT} (?:\w+ )?(?:hurt|harm|cut|burn) {_SELF}",
    rf"{_HABIT} (?:hurting|harming|cutting|burning) {_SELF}",
    rf"(?:hurt|harm(?:ed)?|cut|burn(?:ed|t)?) {_SELF} (?:on purpose|again|deliberately|when i feel|to feel|last night)",
    rf"harm(?:ed)? {_SELF}|(?:cut|slit)(?:ting)? {_POSSESSIVE} wrists?|overdos\w+",
    r"(?:wants? to|wanted to|wanna|rather|deserve to|ready to|should just) (?:just )?(?:die|be dead|disappear forever)",
    r"wish(?:ed)? (?:that )?i (?:was|were|could|had|would) (?:just )?(?:dead|die|never (?:been )?born|never wake up)",
    r"better off (?:dead|without me)|(?:feel like|think(?:ing)? (?:of|about)) dying",
    r"(?:don'?t|do not|doesn'?t|no longer) wants? to (?:be alive|exist|wake up again)",
    r"(?:don'?t|do not|doesn'?t|no longer) wants? to (?:live|go on|be here)(?= any ?more| any longer|[.!?,]|$)",
    r"(?:no reason|nothing) to live(?: for)?(?! in\b)|no point (?:in )?(?:living|being alive)|n(?:o|')t worth living",
    rf"{_INTENT} jump (?:off|from|in front of) (?:a|the|this|my) (?:bridge|roof|building|train|balcony)",
)
_CRISIS = re.compile(rf"\b(?:{'|'.join(_CRISIS_PHRASES)})\b", re.IGNORECASE)


def is_crisis_message(text: str) -> bool:
    """Matches English phrases, so it misses paraphrases and other languages."""
    return _CRISIS.search(text) is not None
