"""The names that answers to contest problems take for granted, and LeetCode's nodes as lists."""

import builtins
from collections import deque
from importlib import import_module
from typing import Any

_MODULES = "sys re json copy random string math heapq bisect operator itertools functools collections typing"
_OPENED = "typing string operator math heapq bisect itertools functools collections copy"


class ListNode:
    def __init__(self, val: Any = 0, next: Any = None) -> None:
        self.val, self.next = val, next


class TreeNode:
    def __init__(self, val: Any = 0, left: Any = None, right: Any = None) -> None:
        self.val, self.left, self.right = val, left, right


def _names_of(module_name: str) -> dict[str, Any]:
    module = import_module(module_name)
    names = getattr(module, "__all__", None) or [name for name in vars(module) if not name.startswith("_")]
    # math's `pow` would hide the one that takes a modulus.
    return {name: getattr(module, name) for name in names if not hasattr(builtins, name)}


# A program's built-ins, so that no fork has to copy them into its globals.
TYPING_NAMES = vars(builtins) | {
    name: each for name, each in _names_of("typing").items() if name != "Counter"
}
del TYPING_NAMES["OrderedDict"]
CONTEST_NAMES = (
    vars(builtins)
    | {name: value for module in _OPENED.split() for name, value in _names_of(module).items()}
    | {name: import_module(name) for name in _MODULES.split()}
    | {"ListNode": ListNode, "TreeNode": TreeNode}
)


def as_nodes(values: Any, annotation: str, classes: dict[str, Any]) -> Any:
    """A list as the linked list or tree that the annotation asks for. Anything else stays as it is."""
    if not isinstance(values, list) or not ("ListNode" in annotation or "TreeNode" in annotation):
        return values
    if "list[" in annotation.lower():
        inner = "ListNode" if "ListNode" in annotation else "TreeNode"
        return [as_nodes(each, inner, classes) for each in values]
    if "ListNode" in annotation:
        head = None
        for value in reversed(values):
            node = classes.get("ListNode", ListNode)(value)
            node.next, head = head, node
        return head
    nodes = [None if value is None else classes.get("TreeNode", TreeNode)(value) for value in values]
    children = iter(nodes[1:])
    for node in filter(None, nodes):
        node.left, node.right = next(children, None), next(children, None)
    return nodes[0] if nodes else None


def node_values(node: Any) -> list[Any]:
    """A linked list in order, or a tree by levels."""
    values, waiting = [], deque([node])
    while waiting:
        values.append((node := waiting.popleft()) and node.val)
        if node:
            waiting += [node.left, node.right] if hasattr(node, "left") else [node.next]
    while values and values[-1] is None:
        values.pop()
    return values
