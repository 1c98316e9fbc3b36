"""Writes docs/api.md from the public names' signatures and docstrings."""

from __future__ import annotations

import inspect
import re
from collections.abc import Iterator
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any

import daft_mcap
import daft_mcap.torch
from daft_mcap.samples.fields import Field

PAGE = Path(__file__).with_name("api.md")
MODULES = (daft_mcap, daft_mcap.torch)
_SECTION = re.compile(r"^(Args|Returns|Yields|Raises|Attributes):$", re.MULTILINE)


def signature_of(thing: Any) -> inspect.Signature:
    """Without annotations or `self`."""
    parameters = [one for one in inspect.signature(thing).parameters.values() if one.name != "self"]
    return inspect.Signature([one.replace(annotation=inspect.Parameter.empty) for one in parameters])


def members_of(thing: Any) -> dict[str, Any]:
    """The methods that a class documents as its own. What `Field` declares is for the package, and not for users."""
    if not inspect.isclass(thing):
        return {}
    own = [base for base in thing.__mro__ if base.__module__.startswith("daft_mcap")]
    # A public base class has an entry of its own.
    own = [base for base in own if base is thing or base.__name__ not in daft_mcap.__all__]
    inner = vars(Field) if issubclass(thing, Field) else {}
    names = sorted({name for base in own for name in vars(base) if not name.startswith("_") and name not in inner})
    return {name: member for name in names if inspect.isroutine(member := getattr(thing, name)) and member.__doc__}


def is_callable(thing: Any) -> bool:
    return not (inspect.isclass(thing) and issubclass(thing, BaseException))


def _entry(title: str, thing: Any, level: str) -> Iterator[str]:
    yield f"{level} `{title}`"
    if is_callable(thing):
        parameters = str(signature_of(thing))[1:-1]
        yield (
            f"```py\n{title}({parameters})\n```"
            if len(parameters) < 90
            else f"```py\n{title}(\n    {parameters}\n)\n```"
        )
    text = inspect.getdoc(thing) or ""
    # A dataclass without a docstring is given its signature as one.
    prose, *sections = _SECTION.split("" if is_dataclass(thing) and text.startswith(f"{title}(") else text)
    yield prose.strip()
    for heading, body in zip(sections[::2], sections[1::2], strict=True):
        items = re.split(r"\n {4}(?=\S)", body.rstrip())[1:]
        if heading in ("Returns", "Yields"):
            yield f"{heading}: {' '.join(body.split())}"
        else:
            yield "\n".join(re.sub(r"^([^:]+):", r"- `\1`:", " ".join(item.split())) for item in items)


def reference() -> str:
    parts = ["# API reference", "Written from the docstrings by `python docs/make_reference.py`."]
    for module in MODULES:
        parts.append(f"## `{module.__name__}`")
        for name in sorted(module.__all__, key=str.lower):
            parts += _entry(name, thing := getattr(module, name), "###")
            for member_name, member in members_of(thing).items():
                parts += _entry(f"{name}.{member_name}", member, "####")
    return "\n\n".join(filter(None, parts)) + "\n"


if __name__ == "__main__":
    PAGE.write_text(reference(), "utf-8")
