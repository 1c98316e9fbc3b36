"""Names the files beside a recording that are read as part of it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from daft_mcap.container.splits import MCAP, split_path
from daft_mcap.storage import File

STEM = "{stem}"
_EXTENSION = re.compile(rf"{MCAP}$", re.IGNORECASE)


def stem_of(name: str) -> str:
    return _EXTENSION.sub("", name)


@dataclass(frozen=True)
class Sidecars:
    """File names, in which `{stem}` stands for a recording's name without `.mcap`. Nothing else in them is special."""

    names: tuple[str, ...] = ()

    @classmethod
    def of(cls, names: object) -> Sidecars:
        """Checks the argument `sidecars`."""
        listed = [] if names is None else [names] if isinstance(names, str) else names
        if not isinstance(listed, list | tuple) or not all(isinstance(name, str) for name in listed):
            raise TypeError(f'sidecars must be a list of file names, such as ["annotation.mcap"], not {names!r}.')
        for name in listed:
            rest = stem_of(name)
            if rest == name or not rest.replace(STEM, "") or re.search(r"[/\\*{}]", rest.replace(STEM, "")):
                raise ValueError(
                    f"sidecars has {name!r}, which does not name an MCAP file beside each recording. Write it as "
                    '"annotation.mcap" or "{stem}.labels.mcap", with no folder and no wildcard.'
                )
        return cls(tuple(dict.fromkeys(listed)))

    def match(self, file: File) -> bool:
        """Whether the file is named as a sidecar, even if its recording is not there."""
        return bool(self.names and self.pattern.fullmatch(file.name))

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        """Matches a sidecar's whole name."""
        return re.compile("|".join(".+".join(map(re.escape, name.split(STEM))) for name in self.names), re.DOTALL)

    def beside(self, path: str, files: Sequence[File]) -> list[File]:
        """Those that a recording may have. A bag's lie in its folder, and are named after it or after a split."""
        if not self.names:
            return []
        own = [file.name for file in files]
        if path == split_path(files[0].path)[0]:
            own.insert(0, split_path(path)[1])
        return [files[0].beside(name) for name in dict.fromkeys(self._named_after(own))]

    def _named_after(self, own: Sequence[str]) -> Iterable[str]:
        return (name.replace(STEM, stem_of(one)) for name in self.names for one in own)
