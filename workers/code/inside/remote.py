"""The solution as the tests see it. Plain data is copied; anything else is a handle that equals nothing."""

import builtins
import os
import sys
from collections import deque
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from rewardline._workers.code.inside.channel import LONGEST_MESSAGE, MessageChannel
from rewardline._workers.code.inside.prelude import ListNode, TreeNode
from rewardline._workers.code.inside.statements import TESTS_FILE
from rewardline._workers.code.inside.values import Codec, error_lineage

_TEST_MODULES = "__main__", TESTS_FILE.removesuffix(".py")


class SolutionLost(BaseException):
    """It has sent nonsense, or with no reason given, it has ended. The test fails even if it catches this."""


class CannotSend(BaseException):
    """The tests pass the solution something that cannot leave their process."""


class SolutionLink:
    def __init__(self, descriptor: int, stdout: int, node_classes: dict[str, type]) -> None:
        self.node_classes = node_classes
        self.uses = 0
        self.broken: BaseException | None = None
        self.last_call: tuple[Any, Any, Any] | None = None
        self.forwards_prints = False
        self._channel, self._stdout, self._printed = MessageChannel(descriptor), stdout, 0
        self._handles: dict[int, Handle] = {}
        self._callbacks: dict[int, Callable[..., Any]] = {}
        self._errors: dict[str, type] = {}
        self._changes: list[tuple[Any, Any]] = []

    def find(self, names: list[str]) -> dict[str, Any]:
        found = self._ask(self._codec(), ["find", names, list(self.node_classes)])
        found = {name: found[name] for name in names if type(found) is dict and name in found}
        self.uses += sum(type(value) is not Handle for value in found.values())
        return found

    def apply(self, operation: str, /, *arguments: Any, **named: Any) -> Any:
        self.uses += 1
        self.write_changes()
        self.last_call = None
        codec, given = self._codec(), [list(arguments), named]
        answer = self._ask(codec, ["apply", operation, codec.pack(given)])
        try:
            result, changed = answer
            if changed:
                self._changes += zip(
                    [*arguments, *named.values()], [*changed[0], *changed[1].values()], strict=True
                )
        except Exception:
            raise self._lost() from None
        if operation == "call":
            self.last_call = arguments[1:], named, result
        if self._changes:
            self._write_changes_at_next_line(sys._getframe(2))
        return result

    def _write_changes_at_next_line(self, caller: FrameType) -> None:
        """Or `assert f(x) == sorted(x)` would be passed by emptying x."""

        def trace(frame: FrameType, event: str, _: Any) -> None:
            if frame.f_code.co_name.startswith("<") and frame.f_code.co_name != "<module>":
                return  # a comprehension or a lambda, whose statement goes on
            sys.settrace(None)
            self.write_changes()

        caller.f_trace = trace
        sys.settrace(lambda *_: None)

    def write_changes(self) -> None:
        """Do to the tests' arguments what the solution did to its copies."""
        while self._changes:
            _overwrite(*self._changes.pop())

    def _ask(self, codec: Codec, request: list[Any]) -> Any:
        try:
            self._channel.send(request)
            while (answer := self._channel.receive(LONGEST_MESSAGE))[0] == "callback":
                self._channel.send(self._call_back(answer[1], answer[2]))
            if self.forwards_prints:
                printed = os.pread(self._stdout, LONGEST_MESSAGE, self._printed)
                self._printed += len(printed)
                sys.stdout.write(printed.decode(errors="replace"))
            if answer[0] == "returned":
                return codec.unpack(answer[1])
            kind = self._error_class(answer[2])
            # One raised by a call would end the tests' own loop, as if all had passed.
            if issubclass(kind, (StopIteration, StopAsyncIteration)) and request[1] != "next":
                kind = RuntimeError
            error = kind.__new__(kind)
            error.args, error.from_solution = (str(answer[3]),), True
        except (EOFError, ConnectionError):
            raise self._lost(None) from None
        except Exception:
            raise self._lost() from None
        raise error

    def _call_back(self, key: int, packed: list[Any]) -> list[Any]:
        codec, callback = self._codec(), self._callbacks[key]
        arguments, named = codec.unpack(packed)
        try:
            return ["returned", codec.pack(callback(*arguments, **named))]
        except Exception as error:
            return ["raised", error_lineage(type(error))[-1], str(error)]

    def _lost(self, reason: str | None = "the program's answer is not readable data") -> BaseException:
        self.broken = SolutionLost(reason)
        return self.broken

    def _codec(self) -> Codec:
        return Codec(self._is_node, self.node_classes.__getitem__, self._encode_other, self._decode_other)

    def _is_node(self, kind: type) -> bool:
        if kind.__module__ in _TEST_MODULES or kind in (ListNode, TreeNode):
            self.node_classes[kind.__name__] = kind
            return True
        return False

    def _encode_other(self, value: Any) -> list[Any]:
        if type(value) is Handle:
            return ["held", vars(value)["key"]]
        if isinstance(value, Iterator) and not hasattr(value, "read"):
            return ["items", self._codec().pack(list(value))]
        if callable(value):
            self._callbacks[id(value)] = value
            return ["callback", id(value)]
        if type(value) is object:
            return ["callback", 0]
        self.broken = CannotSend(f"they pass the solution a {type(value).__name__}, which is not plain data")
        raise self.broken

    def _decode_other(self, body: list[Any]) -> Any:
        tag, key = body
        if tag == "error":
            return self._error_class(key)
        return self._handles.setdefault(key, Handle(self, key))

    def _error_class(self, lineage: list[str]) -> Any:
        """Ours of that name. It is always an Exception, so it cannot stop or skip the tests."""
        kind: Any = getattr(builtins, lineage[-1])
        if not issubclass(kind, Exception):
            kind = self._errors.setdefault(lineage[-1], type(lineage[-1], (Exception,), {}))
        for name in reversed(lineage[:-1]):
            kind = self._errors.setdefault(name, type(name, (kind,), {}))
        return kind


def _overwrite(ours: Any, theirs: Any) -> None:
    if isinstance(ours, (list, tuple)) and isinstance(theirs, (list, tuple)) and len(ours) == len(theirs):
        for place, (old, new) in enumerate(zip(ours, theirs, strict=True)):
            if type(old) is type(new) and isinstance(old, (list, dict, set)):
                _overwrite(old, new)
            elif isinstance(ours, list):
                ours[place] = new
    elif isinstance(ours, (list, deque)) and isinstance(theirs, (list, deque)):
        ours.clear()
        ours.extend(theirs)
    elif (isinstance(ours, dict) and isinstance(theirs, dict)) or type(ours) is type(theirs) is set:
        ours.clear()
        ours.update(theirs)


def _forwarded(operation: str) -> Callable[..., Any]:
    def method(handle: "Handle", /, *arguments: Any, **named: Any) -> Any:
        return vars(handle)["link"].apply(operation, handle, *arguments, **named)

    return method


class Handle:
    """An object that stays with the solution.

    Comparisons, arithmetic and `in` are not passed on: they would show it the expected value.
    """

    def __init__(self, link: SolutionLink, key: int) -> None:
        vars(self).update(link=link, key=key)

    def __getattribute__(self, name: str) -> Any:
        if name.startswith("__"):
            return object.__getattribute__(self, name)
        return vars(self)["link"].apply("getattr", self, name)

    def __repr__(self) -> str:
        return "<an object of the solution's, which is not plain data>"

    __call__ = _forwarded("call")
    __setattr__ = _forwarded("setattr")
    __instancecheck__ = _forwarded("isinstance")
    __bool__ = _forwarded("bool")
    __len__ = _forwarded("len")
    __iter__ = _forwarded("iter")
    __next__ = _forwarded("next")
    __str__ = _forwarded("str")
    __int__ = _forwarded("int")
    __float__ = _forwarded("float")
    __getitem__ = _forwarded("getitem")
    __setitem__ = _forwarded("setitem")
    __delitem__ = _forwarded("delitem")
