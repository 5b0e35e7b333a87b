"""The solution's process. It is given inputs and answers with data; nothing that it says is a verdict."""

import gc
import json
import operator
import os
import random
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import CoroutineType, ModuleType
from typing import Any

from rewardline._workers.code.inside.channel import MessageChannel
from rewardline._workers.code.inside.prelude import CONTEST_NAMES, TYPING_NAMES, as_nodes, node_values
from rewardline._workers.code.inside.script import FILE_NAME, Script, described, print_error
from rewardline._workers.code.inside.values import Codec, error_lineage

random.seed(0)

_OPERATIONS: dict[str, Callable[..., Any]] = {
    "call": lambda function, /, *arguments, **named: function(*arguments, **named),
    "isinstance": lambda kind, value: isinstance(value, kind),
    **{each.__name__: each for each in (getattr, setattr, bool, len, iter, next, str, int, float)},
    **{each.__name__: each for each in (operator.getitem, operator.setitem, operator.delitem)},
}


def serve(channel: MessageChannel) -> None:
    process = SolutionProcess(channel)
    while True:
        request, *arguments = channel.receive()
        try:
            answer = ["returned", getattr(process, request)(*arguments)]
        except BaseException as error:
            print_error(error)
            answer = ["raised", described(error), error_lineage(type(error)), str(error)[:2000]]
        if request != "run_script":
            with suppress(ValueError, AttributeError, OSError):
                sys.stdout.flush()
        channel.send(answer)


def warm_up() -> None:
    """In the server. The interpreter rewrites code that it runs often, which each child would do again."""
    ours, theirs = map(MessageChannel, os.pipe())
    for _ in range(64):
        process = SolutionProcess(ours)
        process.load_module("", "def f(x):\n    return [each for each in x if len(x) > 0]", False)
        [found, _] = process.find(["f"], [])
        theirs.send(["call", [[[found["dict"][1][0], [1, "a"]], {"dict": [[], []]}], []]])
        process.apply(*ours.receive())
    del sys.modules["solution"]
    main, streams = (
        sys.modules["__main__"],
        {name: getattr(sys, name) for name in ("stdin", "stdout", "stderr")},
    )
    script = Script("print(end='')", [])
    gc.freeze()
    for _ in range(64):
        script.run()
    script.close()
    sys.modules["__main__"] = main
    vars(sys).update(streams, **{f"__{name}__": stream for name, stream in streams.items()})
    os.close(ours.descriptor)
    os.close(theirs.descriptor)


class SolutionProcess:
    """Its public methods are the requests."""

    def __init__(self, channel: MessageChannel) -> None:
        self._channel = channel
        self._names: dict[str, Any] = {}
        self._node_classes: set[str] = set()
        self._held: dict[int, Any] = {}

    def load_script(self, source: str, arguments: list[str]) -> None:
        self._script = Script(source, arguments)

    def run_script(self) -> int:
        return self._script.run()

    def load_module(self, preamble: str, source: str, is_contest: bool, *wanted: str) -> None:
        module = sys.modules["solution"] = ModuleType("solution")
        self._names = vars(module)
        self._names.update(__builtins__=CONTEST_NAMES if is_contest else TYPING_NAMES, __file__=FILE_NAME)
        if preamble:
            exec(compile(preamble, "prompt.py", "exec", dont_inherit=True), self._names)
            # The prompt's own function earns nothing, and the `pow` of `math import *` takes no modulus.
            for name in (*wanted, "pow"):
                self._names.pop(name, None)
        exec(compile(source, FILE_NAME, "exec", dont_inherit=True), self._names)

    def call_with_json(self, name: str, arguments: list[Any], integer_keys: bool) -> Any:
        function = self._entry(name)
        if integer_keys:
            arguments = [_with_integer_keys(each) for each in arguments]
        hints = getattr(function, "__annotations__", {})
        if "Node" in str(hints):
            parameters = __import__("inspect").signature(function).parameters
            for place, parameter in enumerate(list(parameters)[: len(arguments)]):
                arguments[place] = as_nodes(arguments[place], str(hints.get(parameter)), self._names)
        result = function(*arguments)
        if result is None and "Node" in str(hints.get("return")):
            result = []
        return json.dumps(result, default=_as_json)

    def find(self, names: list[str], node_classes: list[str]) -> list[Any]:
        self._node_classes.update(node_classes)
        found = {}
        for name in names:
            with suppress(NameError, AttributeError):
                found[name] = self._entry(name)
        return self._codec().pack(found)

    def apply(self, operation: str, packed: list[Any]) -> list[Any]:
        """The result, and the arguments too if it has changed them."""
        codec = self._codec()
        before = json.dumps(packed[0])
        arguments, named = given = codec.unpack(packed)
        result = _OPERATIONS[operation](*arguments, **named)
        if isinstance(result, CoroutineType):
            result = __import__("asyncio").run(result)
        return codec.pack([result, given if json.dumps(codec.encode(given)) != before else None])

    def _entry(self, name: str) -> Any:
        if not name.isidentifier():
            return eval(name, self._names)
        if name in self._names and not hasattr(self._names.get("Solution"), name):
            return self._names[name]
        return getattr(eval("Solution()", self._names), name) if "Solution" in self._names else _missing(name)

    def _codec(self) -> Codec:
        return Codec(self._is_node, self._node_class, self._hold, self._held_or_callback)

    def _is_node(self, kind: type) -> bool:
        return kind.__name__ in self._node_classes

    def _node_class(self, name: str) -> type:
        self._node_classes.add(name)
        found = self._names.get(name) or CONTEST_NAMES.get(name)
        return found if isinstance(found, type) else type(name, (), {})

    def _hold(self, value: Any) -> list[Any]:
        if isinstance(value, type) and issubclass(value, BaseException):
            return ["error", error_lineage(value)]
        self._held[id(value)] = value
        return ["held", id(value)]

    def _held_or_callback(self, body: list[Any]) -> Any:
        def call_back(*arguments: Any, **named: Any) -> Any:
            codec = self._codec()
            self._channel.send(["callback", key, codec.pack([list(arguments), named])])
            how, *answer = self._channel.receive()
            if how == "raised":
                raise TYPING_NAMES[answer[0]](answer[1])
            return codec.unpack(answer[0])

        tag, key = body
        if tag == "items":
            return iter(self._codec().unpack(key))
        return self._held[key] if tag == "held" else call_back


def _missing(name: str) -> None:
    raise NameError(f"the program defines no `{name}`")


def _with_integer_keys(value: Any) -> Any:
    if isinstance(value, dict) and all(key.removeprefix("-").isdecimal() for key in value):
        return {int(key): each for key, each in value.items()}
    return value


def _as_json(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    if hasattr(value, "val"):
        return node_values(value)
    if isinstance(value, (Iterator, range)) or type(value).__name__ in ("deque", "SortedList"):
        return list(value)
    raise TypeError(f"it returned a {type(value).__name__}, which is not plain data")
