"""Truncation of streamed text at a stop sequence."""

from collections.abc import Iterable, Iterator, Sequence


class StopSequenceFilter:
    """Yields the text of `chunks` up to the first stop sequence. A possible start of one is buffered."""

    def __init__(self, chunks: Iterable[str], stop_sequences: Sequence[str]) -> None:
        self.has_stopped = False
        self._chunks = chunks
        self._stop_sequences = stop_sequences

    def __iter__(self) -> Iterator[str]:
        buffer = ""
        for chunk in self._chunks:
            buffer += chunk
            if stop_offsets := [buffer.index(stop) for stop in self._stop_sequences if stop in buffer]:
                self.has_stopped = True
                buffer = buffer[: min(stop_offsets)]
                break
            offset = self._find_partial_match(buffer)
            yield buffer[:offset]
            buffer = buffer[offset:]
        yield buffer

    def _find_partial_match(self, text: str) -> int:
        """The offset of the longest suffix of `text` that is a prefix of a stop sequence."""
        for offset in range(len(text)):
            if any(stop.startswith(text[offset:]) for stop in self._stop_sequences):
                return offset
        return len(text)
