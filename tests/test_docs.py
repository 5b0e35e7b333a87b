"""Runs the examples in README.md and docs/, and checks their links. docs/contributing.md has the rules."""

import ast
import inspect
import json
import os
import pkgutil
import re
import shutil
import subprocess
import sys
import tomllib
from contextlib import ExitStack, redirect_stdout
from dataclasses import dataclass
from importlib.util import find_spec
from io import StringIO
from pathlib import Path

import pytest
import yaml

from ops.harness.deployment import Deployment
from ops.harness.gateway import TOKEN, Gateway
from ops.harness.servers import judge_sim
from rewardline._pipeline.config.file import Sections
from rewardline._pipeline.config.loading import load_config
from rewardline.cli import _commands
from tests.support.terminal import on_a_terminal, plain_lines

ROOT = Path(__file__).parents[1]
README, INDEX, CONTRIBUTING = ROOT / "README.md", ROOT / "docs/README.md", ROOT / "docs/contributing.md"
PAGES = [README, *sorted((ROOT / "docs").rglob("*.md"))]
JUDGE_URL, JUDGE_MODEL, GATEWAY_URL = "http://localhost:8000/v1", "my-judge", "http://127.0.0.1:8080"
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(ROOT)))


@dataclass
class Block:
    language: str
    text: str
    line: int
    file: str | None
    """Where the reader is told to save it."""
    needs: str | None
    """What keeps a test from running it."""


def blocks(page):
    source, found = page.read_text("utf-8"), []
    for fence in FENCE.finditer(source):
        lead = " ".join("\n".join(source[: fence.start()].strip().split("\n\n")[-2:]).split())
        needs = re.search(r"<!-- needs: ([^>]+) -->$", lead)
        file = re.search(r"\b[Ss]ave [^`.]*\bas `([^`]+)`:$", lead)
        line = source.count("\n", 0, fence.start()) + 1
        found.append(Block(fence[1], fence[2], line, file and file[1], needs and needs[1]))
    return found


def pages_with(*languages, marked=False):
    def wanted(block):
        return block.language in languages and bool(block.needs) == marked

    return [page for page in PAGES if any(map(wanted, blocks(page)))]


def completed(fragment):
    """Some top-level sections or some keys of a rubric, with what else a configuration needs."""
    rubric = {"components": {"correct": {"type": "math"}}}
    if "rubrics" in fragment:
        return fragment
    if fragment.keys() <= Sections.model_fields.keys():
        return fragment | {"rubrics": {"default": rubric}}
    endpoints = {name: {"url": JUDGE_URL, "model": JUDGE_MODEL} for name in ("main", "backup")}
    return {"endpoints": endpoints, "rubrics": {"default": rubric | fragment}}


@each(pages_with("yaml"))
def test_yaml_examples_are_valid_configurations(page, tmp_path):
    for block in blocks(page):
        if block.language == "yaml" and not block.needs:
            fragment, path = yaml.safe_load(block.text), tmp_path / f"line-{block.line}.yaml"
            whole = block.file or "rubrics" in fragment
            path.write_text(block.text if whole else yaml.safe_dump(completed(fragment)))
            assert load_config(path).sections.rubrics


def assert_shown(shown, output):
    """Each line that the page shows is a line of the output, in that order. `...` is any text."""
    remaining = iter(" ".join(line.split()) for line in output.splitlines())
    for line in filter(None, (" ".join(line.split()) for line in shown.splitlines())):
        pattern = ".*".join(map(re.escape, line.split("...")))
        assert line == "..." or any(re.fullmatch(pattern, each) for each in remaining), f"{line}\n\n{output}"


def shell(command, **options):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"PATH": path} | options.pop("env", {})
    done = subprocess.run(
        command, shell=True, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **options
    )
    assert done.returncode == 0, done.stdout.decode()
    return done.stdout.decode()


@pytest.fixture(scope="module")
def judge():
    with judge_sim() as simulator:
        yield simulator


@each([page for page in pages_with("python", "console") if page != CONTRIBUTING])
def test_examples_run_and_print_what_the_page_shows(page, judge, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names, printed = {"__name__": "__main__"}, None
    with ExitStack() as servers:
        for block in blocks(page):
            last_printed, printed = printed, None
            if block.needs:
                continue
            # The simulator's verdict is the `quality` that it finds anywhere in the request.
            text = block.text.replace(JUDGE_URL, judge.url).replace(JUDGE_MODEL, "quality=7")
            if block.file:
                Path(block.file).write_text(text)
            if block.language == "python":
                if GATEWAY_URL in text:
                    config = yaml.safe_load(Path("rewards.yaml").read_text())
                    gateway = Gateway(servers.enter_context(Deployment(tmp_path, config)))
                    monkeypatch.setenv("REWARDLINE_TOKEN", TOKEN)
                    text = text.replace(GATEWAY_URL, gateway.url)
                with redirect_stdout(StringIO()) as output:
                    exec(compile("\n" * block.line + text, str(page), "exec"), names)
                printed = output.getvalue()
            elif block.language == "text" and last_printed is not None:
                assert_shown(text, last_printed)
            elif block.language == "console":
                for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", text, re.MULTILINE):
                    assert_shown(shown, shell(command))


def test_the_readmes_first_command_prints_the_result_under_it(tmp_path):
    command, result = blocks(README)[:2]
    script = command.text.splitlines()[-1]  # the line before it installs
    assert_shown(result.text, "\n".join(plain_lines(on_a_terminal(["sh", "-c", script], tmp_path)[1])))


def assert_exists(name):
    """Without importing the module, which may need its trainer."""
    module, _, attribute = name.rpartition(".")
    tree = ast.parse(Path(find_spec(module).origin).read_text("utf-8"))
    defined = {getattr(node, "asname", None) or getattr(node, "name", None) for node in ast.walk(tree)}
    assert attribute in defined, name


@each(pages_with("python", "yaml", marked=True))
def test_examples_that_need_a_trainer_or_a_gpu_parse_and_use_real_names(page):
    for block in (block for block in blocks(page) if block.needs):
        for name in re.findall(r"rewardline(?:\.\w+)+\.[A-Z]\w+", block.text):
            assert_exists(name)
        if block.language == "yaml":
            assert yaml.compose(block.text)
            continue
        nodes, ours = list(ast.walk(ast.parse(block.text))), {}
        for node in nodes:
            if isinstance(node, ast.ImportFrom) and node.module.startswith("rewardline"):
                for alias in node.names:
                    assert_exists(f"{node.module}.{alias.name}")
                    ours[alias.name] = f"{node.module}:{alias.name}"
        for call in (node for node in nodes if isinstance(node, ast.Call)):
            name, keywords = ast.unparse(call.func), {each.arg: None for each in call.keywords}
            if name.startswith("client."):
                method = pkgutil.resolve_name(f"rewardline:Client{name.removeprefix('client')}")
                inspect.signature(method).bind(None, *call.args, **keywords)
            elif name in ours and None not in keywords:
                inspect.signature(pkgutil.resolve_name(ours[name])).bind(*call.args, **keywords)


@pytest.mark.parametrize("where", ["source", "package"])
def test_the_contributing_example_passes_its_test(where, tmp_path):
    component, test, public_import = (each for each in blocks(CONTRIBUTING) if each.language == "python")
    if where == "source":
        for folder in "rewardline", "pipeline", "workers":
            shutil.copytree(ROOT / folder, tmp_path / folder, symlinks=True)
        (tmp_path / component.file).write_text(component.text)
    else:
        [declared] = (tomllib.loads(each.text) for each in blocks(CONTRIBUTING) if each.language == "toml")
        [(group, points)] = declared["project"]["entry-points"].items()
        [(name, target)] = points.items()
        module = re.sub(r"from rewardline\S* import Rule\n", public_import.text, component.text)
        (tmp_path / f"{target.partition(':')[0]}.py").write_text(module)
        (info := tmp_path / "example-1.dist-info").mkdir()
        (info / "METADATA").write_text("Metadata-Version: 2.1\nName: example\nVersion: 1\n")
        (info / "entry_points.txt").write_text(f"[{group}]\n{name} = {target}\n")
    (tmp_path / "test_example.py").write_text(test.text)
    variables = {"PYTHONPATH": str(tmp_path), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    assert "1 passed" in shell("python -m pytest test_example.py", cwd=tmp_path, env=variables)


@each(pages_with("json"))
def test_json_examples_parse(page):
    assert all(json.loads(block.text) for block in blocks(page) if block.language == "json")


@each(pages_with("sh"))
def test_shell_examples_use_real_commands_and_flags(page):
    script = "\n".join(block.text for block in blocks(page) if block.language == "sh")
    for name, rest in re.findall(r"(?:^|\s|bin/)rewardline ([a-z]+)([^|&#\n]*)", script):
        known = {flag for parameter in _commands.commands[name].params for flag in parameter.opts}
        assert set(re.findall(r"--[\w-]+", rest)) <= known


def prose(page):
    return FENCE.sub("", page.read_text("utf-8"))


def links(page):
    """Each relative link's file and anchor."""
    for target in re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page))):
        if "://" not in target:
            path, _, anchor = target.partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_and_anchors_resolve():
    broken = [
        f"{page.relative_to(ROOT)}: {path}#{anchor}"
        for page in PAGES
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert broken == []


def test_the_index_lists_every_page():
    assert set(PAGES) - {README, INDEX} - {path for path, _ in links(INDEX)} == set()
