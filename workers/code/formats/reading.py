"""Tells the form of a reference by its fields."""

import ast
import base64
import json
import pickletools
import re
import zlib
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from rewardline._workers.code.formats.python_asserts import read_asserts
from rewardline._workers.code.formats.suites import (
    CallSuite,
    CppAssertSuite,
    StdioSuite,
    Suite,
    UnreadableTests,
)

_CASE_LISTS = [
    *("public_tests", "private_tests", "generated_tests", "public_test_cases", "private_test_cases"),
    *("official_tests", "test_cases", "tests", "input_output", "unit_tests"),
]
_WRAPPERS = ["ground_truth", "verification_info", "verifier_metadata"]
_SOURCES = ["test", "test_code", "test_list", "assert_case"]
_ENTRIES = ["fn_name", "func_name", "entry_point"]
_PICKLED_TEXT = {
    "PROTO",
    "FRAME",
    "MEMOIZE",
    "BINPUT",
    "STOP",
    "BINUNICODE",
    "SHORT_BINUNICODE",
    "BINUNICODE8",
}
_LARGEST_UNPACKED = 2**30


def read_suite(reference: Any, language: str, entry: str = "", prompt: str = "") -> Suite:
    """`entry` and `prompt` are the group's, for a reference that lacks its own."""
    if reference is None:
        raise UnreadableTests("the group has no `reference`")
    fields = _fields(reference)
    entry = entry_in(fields) or entry
    if source := next((fields[key] for key in _SOURCES if fields.get(key)), None):
        return _asserts(_unpacked(source), fields, language, entry, prompt)
    cases = [case for key in _CASE_LISTS for case in _cases(fields.get(key))] + _columns(fields)
    if not cases:
        known = "" if fields.keys() & {*_CASE_LISTS, *_SOURCES, "inputs"} else f" among {', '.join(fields)}"
        raise UnreadableTests(f"the reference has no tests{known:.200}")
    if all(isinstance(case, str) for case in cases):
        return _asserts(cases, fields, language, entry, prompt)
    if not all(isinstance(case, Mapping) and {"input", "output"} <= case.keys() for case in cases):
        raise UnreadableTests("each test needs an `input` and an `output`")
    if fields.get("interaction_format") or fields.get("input_mode") == "file":
        raise UnreadableTests("interactive problems, and those that name files, cannot be run")
    kinds = {case.get("testtype") or case.get("type") for case in cases}
    entry = entry_in(cases[0]) or entry
    if kinds & {"functional", "function_call"} or (entry and not kinds & {"stdin", "stdin_stdout"}):
        return _calls(cases, entry, language)
    inputs, outputs = ([_text(case[key]) for case in cases] for key in ("input", "output"))
    return StdioSuite(inputs, outputs, fields.get("generated_checker") or "")


def entry_in(fields: Mapping[str, Any]) -> str:
    places = [fields]
    with suppress(UnreadableTests):
        if isinstance(metadata := _unpacked(fields.get("metadata")), Mapping):
            places.append(metadata)
    return next((place[key] for place in places for key in _ENTRIES if place.get(key)), "")


def _fields(reference: Any) -> Mapping[str, Any]:
    """With the tests' own mapping opened, where a row holds one."""
    value = _unpacked(reference)
    if not isinstance(value, Mapping):
        return {"tests": value}
    fields = dict(value)
    for key in (*_WRAPPERS, *_CASE_LISTS):
        inner = fields[key] = _unpacked(fields.get(key))
        if inner is None:
            del fields[key]
        elif key in _WRAPPERS or (isinstance(inner, Mapping) and "input" not in inner):
            del fields[key]
            fields |= _fields(inner)
    return fields


def _unpacked(value: Any) -> Any:
    """JSON text as its value. Other text is code."""
    if not isinstance(value, str):
        return value
    if re.fullmatch(r"eJ[A-Za-z0-9+/]{8,}=*", value):
        return _unpacked(_pickled_text(value))
    if not value.lstrip().startswith(("[", "{", '"')):
        return value
    try:
        return _unpacked(json.loads(value))
    except ValueError as error:
        with suppress(ValueError, SyntaxError):
            if isinstance(literal := ast.literal_eval(value), list | dict):
                return literal
        if value.lstrip().startswith('"""'):
            return value
        raise UnreadableTests(f"the tests are not valid JSON: {error}") from None


def _pickled_text(packed: str) -> str:
    """LiveCodeBench's private tests are one string in a pickle. It is read out, and nothing is loaded."""
    try:
        data = zlib.decompressobj().decompress(base64.b64decode(packed), _LARGEST_UNPACKED)
        if data.startswith((b"[", b"{")):
            return data.decode()
        steps = [(opcode.name, argument) for opcode, argument, _ in pickletools.genops(data)]
    except (ValueError, zlib.error) as error:
        raise UnreadableTests(f"the compressed tests are damaged: {error}") from None
    texts = [argument for _, argument in steps if isinstance(argument, str)]
    if len(texts) != 1 or not _PICKLED_TEXT.issuperset(name for name, _ in steps):
        raise UnreadableTests("the tests are a pickle of more than text, and a pickle is never loaded")
    return texts[0]


def _cases(value: Any) -> list[Any]:
    if isinstance(value, Mapping):
        is_columns = isinstance(value["input"], list)
        return _columns({"inputs": value["input"], "outputs": value.get("output")}) if is_columns else [value]
    return value if isinstance(value, list) else [value] if value else []


def _columns(fields: Mapping[str, Any]) -> list[Any]:
    if "input" in fields and "inputs" not in fields:
        return _cases(fields)
    inputs, outputs = fields.get("inputs") or [], fields.get("outputs") or []
    if not (isinstance(inputs, list) and isinstance(outputs, list) and len(inputs) == len(outputs)):
        raise UnreadableTests("`inputs` and `outputs` should be lists of one length")
    return [{"input": given, "output": expected} for given, expected in zip(inputs, outputs, strict=True)]


def _text(value: Any) -> str:
    if isinstance(value, list):
        return "".join(f"{_text(line)}\n" for line in value)
    if not isinstance(value, str | int | float):
        raise UnreadableTests(f"a test of standard input holds {value!r:.80}; a call needs `fn_name`")
    return str(value).replace("\r\n", "\n")


def _calls(cases: list[Mapping[str, Any]], entry: str, language: str) -> CallSuite:
    if language != "python":
        raise UnreadableTests("tests that call a function with JSON are only for Python")
    if not entry:
        raise UnreadableTests("the tests call a function, but no `fn_name` or `func_name` names it")
    inputs, outputs = [case["input"] for case in cases], [case["output"] for case in cases]
    if all(isinstance(each, list) for each in inputs):
        return CallSuite(entry, inputs, outputs, is_apps=True)
    try:
        inputs = [[json.loads(line) for line in each.split("\n") if line.strip()] for each in inputs]
        outputs = [json.loads(each) if isinstance(each, str) else each for each in outputs]
    except (ValueError, AttributeError) as error:
        raise UnreadableTests(f"a call needs a list of arguments, or one in JSON a line: {error}") from None
    return CallSuite(entry, inputs, outputs, is_apps=False)


def _asserts(source: Any, fields: Mapping[str, Any], language: str, entry: str, groups_prompt: str) -> Suite:
    def joined(code: Any) -> str:
        lines = code if isinstance(code, list) else [code or ""]
        if not all(isinstance(line, str) for line in lines):
            raise UnreadableTests("the tests should be code, or a list of asserts")
        return "".join(f"{line}\n" for line in lines if line).replace("\r\n", "\n")

    prompt = fields.get("prompt") if isinstance(fields.get("prompt"), str) else ""
    if not prompt and _is_stub(groups_prompt, language, f"{entry} {joined(source)}"):
        prompt = groups_prompt
    if language == "python":
        setup = joined(fields.get("test_imports")) + joined(fields.get("test_setup_code"))
        return read_asserts(setup, joined(source), prompt or "", entry)
    if not re.search(r"\bmain\s*\(", joined(source)) or "assert" not in joined(source):
        raise UnreadableTests("C++ tests should be inputs and outputs, or a `main` with asserts")
    return CppAssertSuite(joined(source), prompt or "")


def _is_stub(prompt: str, language: str, tests: str) -> bool:
    """Whether it ends by beginning a function that the tests name."""
    if language == "cpp":
        return prompt.rstrip().endswith("{")
    names = re.findall(r"^def (\w+)", prompt, re.MULTILINE)
    return bool(names and re.search(rf"\b{names[-1]}\b", tests))
