"""Which model servers have ever answered this store. One that never has is more likely mistyped than down."""

import hashlib

from .settings import Settings


class KnownUrls:
    """The URLs that have given any HTTP response."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._known: set[str] = set()

    async def add(self, url: str) -> None:
        if url not in self._known:
            await self._settings.set(_name(url), "")
            self._known.add(url)

    async def has(self, url: str) -> bool:
        return url in self._known or await self._settings.get(_name(url)) is not None


def _name(url: str) -> str:
    return f"answered {hashlib.sha256(url.encode()).hexdigest()[:24]}"
