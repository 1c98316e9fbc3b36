"""Parses the data types of OMG IDL 4.2, alone or concatenated as ROS 2 records them."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable
from functools import cache, partial

from daft_mcap.limits import Limits
from daft_mcap.messages.errors import MalformedPayload, check_depth
from daft_mcap.messages.schemas.definitions import (
    NUMBERS,
    Definition,
    Optional,
    Repeated,
    Scalar,
    Struct,
    Text,
    depth_of,
)

_TOKEN = re.compile(
    r"""//[^\n]* | /\*.*?(?:\*/|\Z) | ^[ \t]*(?:\#|IDL:[ ])[^\n]* | ===[^\n]*
    | ( "(?:\\.|[^"\\])*"? | '(?:\\.|[^'\\])*'? | (?:::)?[A-Za-z_]\w*(?:::[A-Za-z_]\w*)* | \d[\w.]* | \S )""",
    re.VERBOSE | re.MULTILINE | re.DOTALL | re.ASCII,
)
_BUILTINS: dict[str, Definition] = {
    **{name: kind for name, kind in NUMBERS.items() if "int" in name},
    "boolean": Scalar("bool"),
    "octet": NUMBERS["uint8"],
    "char": NUMBERS["uint8"],
    "wchar": NUMBERS["uint16"],
    "short": NUMBERS["int16"],
    "long": NUMBERS["int32"],
    "long long": NUMBERS["int64"],
    "unsigned short": NUMBERS["uint16"],
    "unsigned long": NUMBERS["uint32"],
    "unsigned long long": NUMBERS["uint64"],
    "float": NUMBERS["float32"],
    "double": NUMBERS["float64"],
    "string": Text(),
    "wstring": Text(wide=True),
}
# From the loosest to the tightest.
_OPERATORS: tuple[dict[str, Callable[[int, int], int]], ...] = (
    {"|": operator.or_},
    {"^": operator.xor},
    {"&": operator.and_},
    {"<": lambda value, bits: value << min(bits, 64), ">": operator.rshift},
    {"+": operator.add, "-": operator.sub},
    {"*": operator.mul, "/": operator.floordiv, "%": operator.mod},
)
_ROS_FILLER = "structure_needs_at_least_one_member"

_Scope = tuple[str, ...]
_Annotations = dict[str, list[str]]
# ROS 2 puts a type before those it uses, so names are looked up only after the whole text is read.
_Later = Callable[[], Definition]


def parse_idl(name: str, data: bytes, limits: Limits) -> Struct:
    tokens = [token for token in _TOKEN.findall(data.decode("utf-8-sig", "replace")) if token]
    parser = _IdlParser(tokens, limits)
    while parser.peek():
        parser.definition(())
    root = parser.named_type(name.replace("/", "::"), ())
    if not isinstance(root, Struct):
        raise MalformedPayload(f"{name} is not a struct")
    return root


class _IdlParser:
    def __init__(self, tokens: list[str], limits: Limits) -> None:
        self._tokens, self._at, self._limits = tokens, 0, limits
        self._types: dict[_Scope, _Later] = {}
        self._constants: dict[_Scope, Callable[[], int]] = {}
        self._open: list[_Scope] = []

    def peek(self) -> str:
        return self._tokens[self._at] if self._at < len(self._tokens) else ""

    def _next(self) -> str:
        if not (token := self.peek()):
            raise MalformedPayload("the IDL ends in the middle of a definition")
        self._at += 1
        return token

    def _accept(self, token: str) -> bool:
        found = self.peek() == token
        self._at += found
        return found

    def _expect(self, token: str) -> None:
        if not self._accept(token):
            raise self._unexpected(repr(token))

    def _unexpected(self, wanted: str) -> MalformedPayload:
        before = " ".join(self._tokens[max(self._at - 5, 0) : self._at])[-80:]
        return MalformedPayload(f"the IDL has {self.peek()[:40]!r} where {wanted} should follow {before!r}")

    def _name(self) -> str:
        if not self.peek().lstrip(":")[:1].isidentifier():
            raise self._unexpected("a name")
        return self._next()

    def _until(self, *ends: str) -> list[str]:
        """The tokens before the next of `ends` that is outside parentheses."""
        tokens, depth = [], 0
        while depth or self.peek() not in ends:
            tokens.append(self._next())
            depth += (tokens[-1] == "(") - (tokens[-1] == ")")
        return tokens

    def _enclosed(self, end: str) -> list[str]:
        tokens = self._until(end)
        self._expect(end)
        return tokens

    def _annotations(self) -> _Annotations:
        found = {}
        while self._accept("@"):
            name = self._name().lower()
            found[name] = self._enclosed(")") if self._accept("(") else []
        return found

    def definition(self, scope: _Scope) -> None:
        annotations = self._annotations()
        keyword = self._name()
        if keyword == "module":
            inner = (*scope, self._name())
            self._expect("{")
            while not self._accept("}"):
                self.definition(inner)
        elif keyword == "const":
            *_, name = ["", *self._enclosed("=")]
            self._constants[(*scope, name)] = cache(partial(self._evaluate, self._until(";"), scope))
        elif keyword == "typedef":
            for name, kind in self._declarators(self._type(scope), scope):
                self._types[(*scope, name)] = cache(kind)
        elif keyword in ("struct", "union"):
            name = self._name()
            if self.peek() != ";":
                body = self._struct if keyword == "struct" else self._union
                self._types[(*scope, name)] = cache(body(scope, _extensibility(annotations)))
        elif keyword in ("enum", "bitmask"):
            self._enum(scope, annotations, signed=keyword == "enum")
        else:
            raise MalformedPayload(f"the IDL has {keyword[:40]!r} where a module, type or constant should be")
        self._expect(";")

    def _struct(self, scope: _Scope, extensibility: str | None) -> _Later:
        base = self._type(scope) if self._accept(":") else None
        members: list[tuple[str, _Later, bool]] = []
        self._expect("{")
        while not self._accept("}"):
            optional = self._annotations().get("optional", ["FALSE"]) != ["FALSE"]
            members += [(name, kind, optional) for name, kind in self._declarators(self._type(scope), scope)]
            self._expect(";")

        def build() -> Struct:
            parent = base() if base else Struct([])
            if not isinstance(parent, Struct):
                raise MalformedPayload("a struct inherits from a type that is not a struct")
            own = [(name, Optional(kind()) if optional else kind()) for name, kind, optional in members]
            fields = parent.fields + own
            return Struct([] if [*dict(fields)] == [_ROS_FILLER] else fields, extensibility or parent.extensibility)

        return build

    def _union(self, scope: _Scope, extensibility: str | None) -> _Later:
        self._expect("switch")
        self._expect("(")
        self._annotations()
        switch = self._type(scope)
        self._expect(")")
        self._expect("{")
        members: list[tuple[str, _Later, list[list[str]]]] = []
        while not self._accept("}"):
            labels = []
            while self.peek() in ("case", "default"):
                self._next()
                labels.append(self._enclosed(":"))
            self._annotations()
            name, kind = self._declarators(self._type(scope), scope)[0]
            members.append((name, kind, labels if all(labels) else []))
            self._expect(";")

        def build() -> Struct:
            if not isinstance(label_type := switch(), Scalar) or "float" in label_type.dtype:
                raise MalformedPayload("a union switches on a type that is not a whole number")
            cases = {name: [self._evaluate(label, scope) for label in labels] for name, _, labels in members}
            return Struct(
                [("discriminator", label_type), *((name, kind()) for name, kind, _ in members)], extensibility, cases
            )

        return build

    def _enum(self, scope: _Scope, annotations: _Annotations, signed: bool) -> None:
        name = self._name()
        bound = self._evaluate(annotations.get("bit_bound", ["32"]), scope)
        kind = Scalar(f"{'' if signed else 'u'}int{next((bits for bits in (8, 16, 32) if bound <= bits), 64)}")
        self._types[(*scope, name)] = lambda: kind
        self._expect("{")
        value = 0
        while not self._accept("}"):
            stated, label = self._annotations().get("value"), self._name()
            stated = self._until(",", "}") if self._accept("=") else stated
            value = self._evaluate(stated, scope) if stated else value
            self._constants[(*scope, label)] = self._constants[(*scope, name, label)] = partial(int, value)
            value += 1
            self._accept(",")

    def _type(self, scope: _Scope) -> _Later:
        name = self._name()
        while name.rpartition(" ")[2] in ("unsigned", "long") and self.peek() in ("short", "long", "double"):
            name += " " + self._next()
        if name in ("sequence", "map"):
            self._expect("<")
            self._annotations()
            element = key = self._type(scope)
            if name == "map":
                self._expect(",")
                value = self._type(scope)
                element = lambda: Struct([("key", key()), ("value", value())], "final")  # noqa: E731
            self._enclosed(">")
            return lambda: Repeated(element(), is_map=name == "map")
        if name in ("string", "wstring") and self._accept("<"):
            self._enclosed(">")
        return lambda: _BUILTINS.get(name) or self.named_type(name, scope)

    def _declarators(self, kind: _Later, scope: _Scope) -> list[tuple[str, _Later]]:
        def array(dimensions: list[list[str]]) -> Definition:
            whole = kind()
            for dimension in reversed(dimensions):
                whole = Repeated(whole, self._evaluate(dimension, scope))
            return whole

        found: list[tuple[str, _Later]] = []
        while not found or self._accept(","):
            # A leading underscore only escapes a keyword (IDL 7.2.3.2).
            name, dimensions = self._name().removeprefix("_"), []
            while self._accept("["):
                dimensions.append(self._enclosed("]"))
            found.append((name, partial(array, dimensions)))
        return found

    def named_type(self, name: str, scope: _Scope) -> Definition:
        key = next((key for key in _candidates(name, scope) if key in self._types), None)
        if key is None:
            raise MalformedPayload(f"the type {name!r} is not defined in the schema, or is not supported")
        if key in self._open:
            raise MalformedPayload(f"{name} contains itself")
        self._open.append(key)
        # Aliases count here but add no level, so this only stops a runaway; the exact check follows.
        check_depth(len(self._open) // 2, self._limits)
        kind = self._types[key]()
        self._open.pop()
        check_depth(depth_of(kind), self._limits)
        return kind

    def _evaluate(self, tokens: list[str], scope: _Scope) -> int:
        expression = _IdlParser(tokens, self._limits)
        expression._constants = self._constants
        try:
            value = expression._expression(scope, 0)
        except (ValueError, ZeroDivisionError):
            value = None
        if value is None or expression.peek():
            raise MalformedPayload(f"{' '.join(tokens)[:80]!r} is not a whole number")
        return value

    def _expression(self, scope: _Scope, level: int) -> int:
        if level == len(_OPERATORS):
            return self._operand(scope)
        value = self._expression(scope, level + 1)
        while self.peek() in _OPERATORS[level]:
            if (symbol := self._next()) in "<>":
                self._expect(symbol)
            value = _OPERATORS[level][symbol](value, self._expression(scope, level + 1))
            if abs(value) >= 2**63:
                raise ValueError(value)
        return value

    def _operand(self, scope: _Scope) -> int:
        token = self._next()
        if token in ("-", "+", "~"):
            value = self._operand(scope)
            return {"-": -value, "+": value, "~": ~value}[token]
        if token == "(":
            return self._evaluate(self._enclosed(")"), scope)
        if token in ("TRUE", "FALSE"):
            return int(token == "TRUE")
        if token[0] == "'" and len(token) == 3:
            return ord(token[1])
        key = next((key for key in _candidates(token, scope) if key in self._constants), None)
        value = self._constants[key]() if key else int(token, 8 if re.fullmatch(r"0\d+", token) else 0)
        if abs(value) >= 2**63:
            raise ValueError(value)
        return value


def _candidates(name: str, scope: _Scope) -> list[_Scope]:
    """What `name` may mean, from the innermost scope outward."""
    outer = () if name.startswith("::") else scope
    return [(*outer[:length], *name.removeprefix("::").split("::")) for length in range(len(outer), -1, -1)]


def _extensibility(annotations: _Annotations) -> str | None:
    stated = [*annotations, *map(str.lower, annotations.get("extensibility", []))]
    return next((name for name in ("final", "appendable", "mutable") if name in stated), None)
