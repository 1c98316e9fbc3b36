"""Checks the tables of a job's config, with errors that name the file, the table and the option."""

from __future__ import annotations

import difflib
import inspect
import json
import os
import tomllib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Annotated, Any

import pydantic

from daft_mcap.errors import McapError
from daft_mcap.storage import StorageOptions, open_file

Subtable = Annotated[dict[str, Any], pydantic.Field(default_factory=dict, description="a table of options")]


class ConfigTable(pydantic.BaseModel):
    """The options of one table. Each `description` ends the sentence "This option must be …"."""

    model_config = pydantic.ConfigDict(extra="forbid", strict=True, defer_build=True, protected_namespaces=())


def table_of(function: Callable[..., Any], *hidden: str, base: type[ConfigTable] = ConfigTable, **own: Any) -> Any:
    """A table of `base`'s options and `function`'s arguments, which it checks itself. `own` are the job's defaults."""
    parameters = inspect.signature(function).parameters.values()
    usual = {one.name: None if one.default is one.empty else one.default for one in parameters}
    options: dict[str, Any] = {name: (Any, value) for name, value in (usual | own).items() if name not in hidden}
    return pydantic.create_model(function.__name__, __base__=base, **options)


@dataclass
class ConfigFile:
    """`path` is for messages. `homes` has, for an option, the table that it belongs under."""

    path: str
    document: dict[str, Any]
    homes: Mapping[str, str] = field(default_factory=dict)
    changed: dict[str, Any] = field(default_factory=dict)
    """The options that `table` has met away from their defaults, by dotted name."""

    @classmethod
    def read(cls, location: str | os.PathLike[str], storage: StorageOptions) -> ConfigFile:
        file = open_file(os.fspath(location), storage)
        data = bytes(file.read(0, file.size))
        try:
            return cls(file.path, tomllib.loads(data.decode(json.detect_encoding(data))))
        except UnicodeDecodeError:
            raise McapError("the text is not UTF-8. Save the file as UTF-8.", path=file.path) from None
        except tomllib.TOMLDecodeError as error:
            raise McapError(f"this is not valid TOML: {error}.", path=file.path) from None

    @contextmanager
    def checking(self, where: str) -> Iterator[None]:
        """Blames the table `where` for a bad argument. The top level is `""`."""
        try:
            yield
        except (TypeError, ValueError) as error:
            raise McapError(f"{f'[{where}]: ' if where else ''}{error}", path=self.path) from None

    def table(self, where: str, given: Any, model: type[ConfigTable], **inherited: Any) -> dict[str, Any]:
        """Every option of `model`: as `given`, or else `inherited` from another table, or else at its default."""
        with self.checking(where):
            try:
                values = dict(model.model_validate(given))
            except pydantic.ValidationError as error:
                raise ValueError(self._in_plain_words(error, given, model)) from None
            defaults = dict(model()) | inherited
            for name, value in given.items():
                if value != defaults[name] and defaults[name] != {}:
                    # The job record takes None for an option that is not set.
                    if value is None:
                        raise ValueError(f"{name} cannot be None. Give it a value, or leave it out.")
                    self.changed[f"{where}.{name}".lstrip(".")] = json.loads(json.dumps(value, default=str))
        return defaults | {name: values[name] for name in given}

    def _in_plain_words(self, error: pydantic.ValidationError, given: Any, model: type[ConfigTable]) -> str:
        first, known = error.errors()[0], model.model_fields
        if not first["loc"]:
            return f"this must be a table of options, not {given!r}."
        if (name := str(first["loc"][0])) in known:
            return f"{name} must be {known[name].description}, not {first['input']!r}."
        close = difflib.get_close_matches(name.lower(), known, n=1, cutoff=0.75)
        hint = f"Did you mean {close[0]}?" if close else f"The options here are {', '.join(known)}."
        home = self.homes.get(name)
        return f"there is no option {name!r}. {f'It belongs under [{home}].' if home else hint}"
