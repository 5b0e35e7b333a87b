"""Splits a file of asserts, or the body of `check(candidate)`, into tests."""

import ast
from types import CodeType

TESTS_FILE = "test_solution.py"
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Import, ast.ImportFrom)


def split_into_tests(source: str, setup_lines: int, entry: str) -> tuple[CodeType, str, list[CodeType], bool]:
    """What runs first, the name that `check` gives the entry, the tests, and whether each can run alone."""
    body = ast.parse(source).body
    functions = {each.name: each for each in body if isinstance(each, ast.FunctionDef)}
    if entry and (check := functions.get("check")) and check.args.args:
        setup = [each for each in body if _called(each) not in functions]
        parameter = check.args.args[0].arg
        try:
            if len(check.args.args) == 1:
                return _compiled(setup), parameter, *_tests(check.body, set(functions))
        except SyntaxError:
            pass  # it has a `return`, so it runs whole
        return _compiled(setup), parameter, [compile(f"check({parameter})", "<check>", "exec")], False
    first = next(
        (
            at
            for at, each in enumerate(body)
            if each.lineno > setup_lines and not isinstance(each, _DEFINITIONS)
        ),
        len(body),
    )
    return _compiled(body[:first]), "", *_tests(body[first:], set(functions))


def _tests(body: list[ast.stmt], helpers: set[str]) -> tuple[list[CodeType], bool]:
    """A statement that asserts nothing belongs to the test after it."""
    tests: list[list[ast.stmt]] = [[]]
    for statement in body:
        if _does_nothing(statement):
            continue
        tests[-1].append(statement)
        if not isinstance(statement, _DEFINITIONS) and _asserts(statement, helpers):
            tests.append([])
    if rest := tests.pop():
        tests[-1:] = [[*(tests[-1] if tests else []), *rest]]
    are_independent = all(len(test) == 1 and isinstance(test[0], ast.Assert) for test in tests)
    return [_compiled(test) for test in tests], are_independent


def _does_nothing(statement: ast.stmt) -> bool:
    """`assert True` would earn a share."""
    if isinstance(statement, ast.Assert):
        return isinstance(statement.test, ast.Constant) and bool(statement.test.value)
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant | ast.Name)


def _asserts(statement: ast.stmt, helpers: set[str]) -> bool:
    return any(
        isinstance(node, ast.Assert | ast.Raise) or (name := _called(node)) in helpers or "assert" in name
        for node in ast.walk(statement)
    )


def _called(node: ast.AST) -> str:
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
        return str(getattr(node.value.func, "id", "") or getattr(node.value.func, "attr", ""))
    return ""


def _compiled(statements: list[ast.stmt]) -> CodeType:
    return compile(ast.Module(statements, []), TESTS_FILE, "exec", dont_inherit=True)
