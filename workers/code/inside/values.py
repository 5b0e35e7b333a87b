"""Python values as JSON, and back. Decoding builds only the types listed here, whatever it is sent."""

import builtins
import datetime
import sys
from collections import Counter, OrderedDict, deque, namedtuple
from collections.abc import Callable
from typing import Any

_SCALARS = frozenset([type(None), bool, int, float, str])
_COLLECTIONS: dict[str, Any] = {"tuple": tuple, "set": set, "frozenset": frozenset, "deque": deque}
_MAPPINGS: dict[str, Any] = {"Counter": Counter, "OrderedDict": OrderedDict, "dict": dict}
_TIMES: dict[str, Any] = {"datetime": datetime.datetime, "date": datetime.date, "time": datetime.time}
_TYPES = {kind.__name__: kind for kind in (*_SCALARS, list, tuple, set, frozenset, dict, bytes, complex)}


class Codec:
    """For one call. Nodes, which are instances of the tests' classes, keep their identity through it.

    They travel in a flat table, so a long linked list needs no recursion and a cycle ends.
    """

    def __init__(
        self,
        is_node: Callable[[type], bool],
        node_class: Callable[[str], type],
        encode_other: Callable[[Any], Any],
        decode_other: Callable[[Any], Any],
    ) -> None:
        self._is_node, self._node_class = is_node, node_class
        self._encode_other, self._decode_other = encode_other, decode_other
        self._nodes: list[Any] = []
        self._places: dict[int, int] = {}

    def pack(self, value: Any) -> list[Any]:
        encoded = self.encode(value)
        # The list grows while it is walked.
        return [encoded, [[type(node).__name__, self._fields(node)] for node in self._nodes]]

    def unpack(self, packed: list[Any]) -> Any:
        encoded, table = packed
        for name, _ in table[len(self._nodes) :]:
            self._place(object.__new__(self._node_class(name)))
        for node, (_, fields) in zip(self._nodes, table, strict=True):
            for name, value in fields.items():
                if not (name.startswith("__") or callable(getattr(type(node), name, None))):
                    object.__setattr__(node, name, self.decode(value))
        return self.decode(encoded)

    def _fields(self, node: Any) -> dict[str, Any]:
        names = getattr(node, "__dict__", None) or getattr(node, "__slots__", ())
        return {name: self.encode(getattr(node, name)) for name in names if hasattr(node, name)}

    def _place(self, node: Any) -> int:
        if id(node) not in self._places:
            self._places[id(node)] = len(self._nodes)
            self._nodes.append(node)
        return self._places[id(node)]

    def _each(self, items: Any) -> list[Any]:
        items = list(items)
        return items if _SCALARS.issuperset(map(type, items)) else [self.encode(item) for item in items]

    def encode(self, value: Any) -> Any:
        kind = type(value)
        if kind in _SCALARS:
            return value
        if issubclass(kind, list):
            return self._each(value)
        if issubclass(kind, tuple) and hasattr(kind, "_fields"):
            return {"namedtuple": [list(value._fields), self._each(value)]}
        for tag, base in _COLLECTIONS.items():
            if issubclass(kind, base):
                return {tag: self._each(value)}
        for tag, base in _MAPPINGS.items():
            if issubclass(kind, base):
                return {tag: [self._each(value), self._each(value.values())]}
        if id(value) in self._places or self._is_node(kind):
            return {"node": self._place(value)}
        return self._encode_rare(value, kind)

    def _encode_rare(self, value: Any, kind: type) -> Any:
        if issubclass(kind, (int, float, str)):
            return value  # JSON writes a subclass as its base, without its methods
        if issubclass(kind, (bytes, bytearray)):
            return {"bytes": value.hex()}
        if kind is complex:
            return {"complex": [value.real, value.imag]}
        if kind is range:
            return {"range": [value.start, value.stop, value.step]}
        if kind is datetime.timedelta:
            return {"timedelta": [value.days, value.seconds, value.microseconds]}
        if kind in _TIMES.values():
            return {kind.__name__: value.isoformat()}
        if kind is type and value in _TYPES.values():
            return {"type": value.__name__}
        if (kind.__module__, kind.__name__) in (("decimal", "Decimal"), ("fractions", "Fraction")):
            return {kind.__module__: str(value)}
        if kind.__name__ in ("dict_keys", "dict_items"):
            return {"keys": self._each(value)} if _is_hashable(value) else self._each(value)
        if (numpy := sys.modules.get("numpy")) and issubclass(kind, (numpy.ndarray, numpy.generic)):
            plain = self.encode(value.tolist())
            return {"array": plain} if issubclass(kind, numpy.ndarray) else plain
        return {"other": self._encode_other(value)}

    def decode(self, encoded: Any) -> Any:
        if type(encoded) is list:
            plain = _SCALARS.issuperset(map(type, encoded))
            return encoded if plain else [self.decode(item) for item in encoded]
        if type(encoded) is not dict:
            return encoded
        [(tag, body)] = encoded.items()
        if tag == "other":
            return self._decode_other(body)
        body = self.decode(body)
        if tag in _COLLECTIONS:
            return _COLLECTIONS[tag](body)
        if tag in _MAPPINGS:
            return _MAPPINGS[tag](dict(zip(*body, strict=True)))
        if tag in _TIMES:
            return _TIMES[tag].fromisoformat(body)
        return self._nodes[body] if tag == "node" else _RARE[tag](body)


_RARE: dict[str, Callable[[Any], Any]] = {
    "namedtuple": lambda body: namedtuple("record", body[0], rename=True)(*body[1]),
    "bytes": bytes.fromhex,
    "complex": lambda body: complex(*body),
    "range": lambda body: range(*body),
    "timedelta": lambda body: datetime.timedelta(*body),
    "type": _TYPES.__getitem__,
    "keys": lambda body: dict.fromkeys(body).keys(),
    "decimal": lambda body: __import__("decimal").Decimal(body),
    "fractions": lambda body: __import__("fractions").Fraction(body),
    "array": lambda body: __import__("numpy").array(body),
}


def _is_hashable(items: Any) -> bool:
    try:
        hash(tuple(items))
    except TypeError:
        return False
    return True


def error_lineage(kind: type) -> list[str]:
    """The names of an exception's class and its bases, down to the first that is built in."""
    names = []
    for base in kind.__mro__:
        if issubclass(base, BaseException):
            names.append(base.__name__)
            if getattr(builtins, base.__name__, None) is base:
                break
    return names
