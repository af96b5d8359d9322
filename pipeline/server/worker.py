"""The model thread. It runs one decoding step at a time, so requests interleave and the event loop is never blocked."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager

from fastapi import Request

MAX_KV_CACHES = 128  # a generation holds one for each of its samples; requests beyond the limit are queued


class ModelWorker:
    def __init__(self) -> None:
        self.active_count = 0
        self._executor = ThreadPoolExecutor(max_workers=1, thread_name_prefix="model")
        self._cache_semaphore = asyncio.Semaphore(MAX_KV_CACHES)
        self._reservation_lock = asyncio.Lock()  # two partial reservations could deadlock

    async def run[T](self, job: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._executor, job)

    async def stream_text(self, chunks: Iterator[str], cache_count: int, request: Request) -> AsyncGenerator[str]:
        """Advance `chunks` on the model thread and yield the non-empty ones, until the client disconnects."""
        async with self._reserve_caches(cache_count):
            while not await request.is_disconnected():
                chunk = await self.run(lambda: next(chunks, None))
                if chunk is None:
                    return
                if chunk:
                    yield chunk

    @asynccontextmanager
    async def _reserve_caches(self, cache_count: int) -> AsyncIterator[None]:
        async with AsyncExitStack() as reservations:
            async with self._reservation_lock:
                for _ in range(min(cache_count, MAX_KV_CACHES)):
                    await reservations.enter_async_context(self._cache_semaphore)
            self.active_count += 1
            try:
                yield
            finally:
                self.active_count -= 1
