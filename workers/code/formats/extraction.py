"""Finds the program in a completion. Nothing here parses it: that is done inside the walls."""

import re
import textwrap

from rewardline._workers.code.formats.suites import AssertSuite, CallSuite, CppAssertSuite, Suite

_FENCE = re.compile(r"(`{3,}+|~{3,}+)[ \t]*+([\w+#.-]*+)[^`]*+")
_TAGS = {
    "python": {"python", "python3", "py", "py3", "pypy", "pypy3"},
    "cpp": {"cpp", "c++", "cc", "cxx", "c"},
}
_MARKED = [
    ("<code>", "</code>"),
    ("[PYTHON]", "[/PYTHON]"),
    ("<solution>", "</solution>"),
    ("<answer>", "</answer>"),
]
_READS_INPUT = {"python": r"\binput\b|\bstdin\b|\b(?:open|read)\(0", "cpp": r"\bmain\s*\("}


def program_in(completion: str, suite: Suite, language: str) -> str:
    text = completion.replace("\r\n", "\n")
    prompt = suite.prompt if isinstance(suite, AssertSuite | CppAssertSuite) else ""
    sign = re.compile(_sign_of_program(suite, language), re.MULTILINE)
    before, blocks = _blocks(text)
    fitting = [code for tag, code in blocks if tag in _TAGS[language]]
    fitting = (
        fitting
        if any(map(sign.search, fitting))
        else [code for tag, code in blocks if not tag or tag in _TAGS[language]]
    )
    fitting = [code for code in fitting if code.strip()]
    # A block after the program may only show its use, or its output.
    if code := next((code for code in reversed(fitting) if sign.search(code)), None):
        pass
    elif blocks and (sign.search(before) or (prompt and _is_indented(before)) or not fitting):
        code = before  # the prompt opened the fence
    elif fitting:
        code = next((code for tag, code in reversed(blocks) if tag in _TAGS[language]), fitting[-1])
    else:
        code = _unmarked(text)
    if not code.strip():
        return ""
    if isinstance(suite, CppAssertSuite):
        return _cpp_with_prompt(code, prompt, sign)
    if language == "cpp":
        return code
    first = _first_line(code)
    is_whole = sign.match(first) or re.match(r"\s*class Solution\b", first)
    if prompt and _is_indented(code) and not is_whole:
        return (prompt.rstrip(" ") if prompt.rstrip(" ").endswith("\n") else prompt) + code
    code = textwrap.dedent(code) if _is_indented(code) else code
    return code.lstrip(" ")


def _sign_of_program(suite: Suite, language: str) -> str:
    if isinstance(suite, CppAssertSuite):
        name = re.findall(r"(\w+)\s*\(", suite.prompt.rstrip().rpartition("\n")[2])[:1]
        function = name[0] if name else r"(?!main)\w+"
        return rf"^\w[\w:<>,&* \t]{{0,200}}[ \t&*>]{function}\s*\([^;{{]{{0,999}}\{{"
    if not isinstance(suite, AssertSuite | CallSuite):
        return _READS_INPUT[language]
    entries = [suite.entry] if isinstance(suite, CallSuite) else suite.solution_names
    names = "|".join(re.escape(entry.rpartition(".")[2]) for entry in entries) or r"\w+"
    return rf"^[ \t]*(?:(?:async )?def|class) +(?:{names})\b|^(?:{names}) *= *lambda\b"


def _blocks(text: str) -> tuple[str, list[tuple[str, str]]]:
    """The text before the first fence, and each block's tag and code. The last may be left open."""
    before: list[str] = []
    blocks: list[tuple[str, list[str]]] = []
    fence, indent, quotes = "", 0, 0
    for line in text.split("\n"):
        bare = line.strip()
        depth = len(line) - len(line.lstrip())
        quotes += line.count('"""')
        if not fence:
            start = line.find("```") if "```" in line else depth
            opening = _FENCE.fullmatch(line[start:])
            if depth and quotes % 2 and not blocks:  # in a docstring of a program with no fence
                before.append(line)
            elif opening and (start == depth or opening[2].lower() in _TAGS["python"] | _TAGS["cpp"]):
                fence, indent = opening[1], depth
                blocks.append((opening[2].lower(), []))
            elif not blocks:
                before.append(line)
        elif bare.startswith(fence) and depth < indent + 4:  # one deeper is in a docstring
            again = _FENCE.fullmatch(bare)
            if again and again[2].lower() in _TAGS["python"] | _TAGS["cpp"]:
                blocks.append((again[2].lower(), []))
            else:
                fence = ""
        elif (
            bare.endswith(fence) and not bare.startswith(fence) and bare.count(fence) == 1 and "#" not in bare
        ):
            blocks[-1][1].append(line.rstrip().removesuffix(fence))
            fence = ""
        else:
            blocks[-1][1].append(line[min(indent, depth) :])
    return "\n".join(before), [(tag, "\n".join(lines) + "\n") for tag, lines in blocks]


def _unmarked(text: str) -> str:
    for opening, closing in _MARKED:
        before, found, code = text.rpartition(opening)
        if found and closing in code and not before.rpartition("\n")[2].strip():
            return code.partition(closing)[0]
    return text


def _first_line(code: str) -> str:
    return next((line for line in code.split("\n") if line.strip() and not line.lstrip().startswith("#")), "")


def _is_indented(code: str) -> bool:
    return _first_line(code).startswith((" ", "\t"))


def _cpp_with_prompt(code: str, prompt: str, sign: re.Pattern[str]) -> str:
    if not prompt.rstrip().endswith("{"):
        return f"{prompt}\n{code}"
    if not sign.search(code):
        return prompt + code
    headers = re.findall(r"^(?:#include|using namespace).*\n", prompt, re.MULTILINE)
    return "".join([*headers, code])
