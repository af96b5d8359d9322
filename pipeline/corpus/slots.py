"""The slot classes, restricted to a word list and inflected."""

from prompts import load_slot_classes
from vocab import WordList, inflect

BASE_FORM = ""
FORMS_BY_KIND = {"count": ("plural",), "verb": ("s", "past", "ing", "done")}
MIN_CLASS_SIZE = 3

type SlotEntry = dict[str, str]  # text by form name


class Slots:
    """`kinds` and `entries` are by class name, for the classes that have `MIN_CLASS_SIZE` words in `wordlist`."""

    def __init__(self, wordlist: WordList) -> None:
        self.kinds: dict[str, str] = {}
        self.entries: dict[str, list[SlotEntry]] = {}
        for name, slot_class in load_slot_classes().items():
            candidates = (_inflect_phrase(phrase, slot_class.kind) for phrase in dict.fromkeys(slot_class.words))
            entries = [entry for entry in candidates if entry and not wordlist.rejected(" ".join(entry.values()))]
            if len(entries) >= MIN_CLASS_SIZE:
                self.kinds[name] = slot_class.kind
                self.entries[name] = entries

    def words(self, name: str) -> list[str]:
        """The base forms of the class `name`."""
        return [entry[BASE_FORM] for entry in self.entries.get(name, [])]


def _inflect_phrase(phrase: str, kind: str) -> SlotEntry | None:
    """All forms of `phrase`, or None if one is unknown."""
    entry = {BASE_FORM: phrase}
    for form in FORMS_BY_KIND.get(kind, ()):
        text = inflect(phrase, form)
        if not text:
            return None
        entry[form] = text
    return entry
