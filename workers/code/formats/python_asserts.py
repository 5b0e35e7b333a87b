"""Decides which names in Python tests are the solution's. It gets no say in that."""

import builtins
import math
import re
import symtable
import sys
import warnings
from collections.abc import Iterator

from rewardline._workers.code.formats.suites import AssertSuite, UnreadableTests

# Tests often lean on the imports of the data set's own solution.
_LIBRARY = {
    **dict.fromkeys(["Counter", "OrderedDict", "defaultdict", "deque", "namedtuple"], "collections"),
    **dict.fromkeys(["isclose", "inf"], "math"),
    **dict.fromkeys(["List", "Dict", "Tuple", "Set", "Optional", "Any", "Union"], "typing"),
    "Decimal": "decimal",
    "Fraction": "fractions",
    "deepcopy": "copy",
}
_PACKAGES = {
    **{name: name for name in ["numpy", "pandas", "scipy", "sympy", "torch", "networkx", "pytest"]},
    "np": "numpy",
    "pd": "pandas",
    "nx": "networkx",
    "plt": "matplotlib.pyplot",
}
_STATELESS = {"typing", "math", "random", "string", "copy", "collections", "itertools", "functools", "re"}
_STATELESS |= {"heapq", "bisect", "operator", "datetime"}
_NODES = {"ListNode", "TreeNode"}
_PYTEST = re.compile(r"^(?:def (test\w*)\(|class (Test\w*|\w+(?=\(.*TestCase\))))", re.MULTILINE)
_ASSERTS = re.compile(r"^[^#\n]*(?:assert|raise)", re.MULTILINE)

warnings.filterwarnings("ignore", module="<tests>")  # such as an invalid escape in a data set's string


def read_asserts(setup: str, tests: str, prompt: str, entry: str) -> AssertSuite:
    source = setup + tests
    try:
        defined, used = _names(source)
    except (SyntaxError, ValueError) as error:
        raise UnreadableTests(f"the tests are not valid Python: {error}") from None
    if not _ASSERTS.search(source):
        raise UnreadableTests("the tests assert nothing")
    preamble, given = _whole(prompt)
    stub = next(reversed(re.findall(r"^(?:def|class) (\w+)", preamble, re.MULTILINE)), "")
    if has_check := "check" in defined and bool(re.search(r"^def check\(\s*\w", tests, re.MULTILINE)):
        passed = re.search(r"^\s*check\(([\w.()]+)\)\s*$", tests, re.MULTILINE)
        has_check = bool(entry or passed or not re.search(r"(?<!def )\bcheck\(", tests))
        entry = entry or (passed[1] if passed else stub)
        if has_check and not entry:
            raise UnreadableTests("the tests define `check`, but no `entry_point` says what to give it")
    theirs = [entry] if entry else [stub] if stub in used else []
    free = sorted(used - defined - given - _NODES - set(theirs))
    modules = [name for name in free if name in sys.stdlib_module_names or name in _PACKAGES]
    library = {name: _PACKAGES.get(name, name) for name in modules if re.search(rf"\b{name}\.", source)}
    library |= {name: f"{_LIBRARY[name]}:{name}" for name in free if name in _LIBRARY}
    if theirs:  # the function under test is known, so `sqrt` is not it
        library |= {name: f"math:{name}" for name in free if name in vars(math).keys() - vars(builtins)}
    theirs += [
        name for name in free if name not in library and name not in vars(builtins) and name != "__file__"
    ]
    test_functions = [name or kind for name, kind in _PYTEST.findall(tests)]
    is_pytest = not has_check and any(not re.search(rf"^{name}\(", tests, re.M) for name in test_functions)
    if not theirs and not re.search(r"\b(?:from|import) solution\b", source):
        # Only then may the function have a built-in's name. Otherwise it could redefine `set` or `abs`.
        theirs = [name for name in re.findall(r"(\w+)\s*\(", tests) if name in free][:1]
    lines = re.findall(r"\bfrom (\w+)[\w.]* import .*|\bimport (.*)", preamble + source)
    imported = [name.strip() for line in lines for name in "".join(line).split(",")]
    imported += [place.partition(":")[0] for place in library.values()]
    return AssertSuite(
        source,
        setup.count("\n"),
        prompt if preamble else "",
        preamble,
        entry if has_check else "",
        theirs,
        {name: module for name, module in library.items() if name not in theirs},
        is_pytest,
        may_leave_state=is_pytest or "open" in used or not _STATELESS.issuperset(imported),
        evaluates=bool(used & {"eval", "exec"}),
    )


def _whole(prompt: str) -> tuple[str, set[str]]:
    """The prompt as code that runs, and the names that it defines. One in words gives nothing."""
    last = prompt.rstrip().rpartition("\n")[2]
    indent = last[: len(last) - len(last.lstrip())]
    if re.search(r"^(?:def|class|import|from) ", prompt, re.MULTILINE):
        for code in prompt, f"{prompt.rstrip()}\n{indent}    pass\n":
            try:
                return code, _names(code)[0]
            except (SyntaxError, ValueError):
                continue
    return "", set()


def _names(source: str) -> tuple[set[str], set[str]]:
    """The globals that it binds, and those that it reads."""
    top = symtable.symtable(source, "<tests>", "exec")
    symbols = [
        each for table in _tables(top) for each in table.get_symbols() if table is top or each.is_global()
    ]
    defined = {each.get_name() for each in symbols if each.is_assigned() or each.is_imported()}
    for module in re.findall(r"^from (\w+) import \*", source, re.MULTILINE):
        if module in sys.stdlib_module_names and module in sys.modules:
            defined |= {name for name in vars(sys.modules[module]) if not hasattr(builtins, name)}
    return defined, {each.get_name() for each in symbols if each.is_referenced()}


def _tables(table: symtable.SymbolTable) -> Iterator[symtable.SymbolTable]:
    yield table
    for child in table.get_children():
        yield from _tables(child)
