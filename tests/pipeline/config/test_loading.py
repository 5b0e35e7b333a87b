import textwrap

import pytest

from rewardline import ConfigError
from rewardline._pipeline.config.file import Config
from rewardline._pipeline.config.lint import traps
from rewardline._pipeline.config.loading import load_config
from tests.support.shared import CHECKOUT

HEAD = """\
endpoints:
  main: {url: "http://127.0.0.1:1/v1", model: judge}
models:
  rm: {path: folder}
rubrics:
  default:
    components:
"""
JUDGE = "type: judge, endpoints: main, prompt: '{{ completion }}'"

LAUGHS = "a0: &a0 [ha]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 10}]\n" for n in range(9))


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def load(text, encoding="utf-8"):
        (tmp_path / "c.yaml").write_text(text, encoding)
        return load_config("c.yaml")

    return load


def with_components(*lines):
    return HEAD + textwrap.indent("\n".join(lines), " " * 6)


@pytest.mark.parametrize(
    ("component", "message"),
    [
        ("{type: math, wieght: 2}", ".wieght: unknown key; did you mean `weight`?"),
        ("{type: math, pattern: x}", ".pattern: unknown key"),
        ("{type: maths}", ": unknown type 'maths'; choose from"),
        ("{weight: 1}", ": needs a `type`"),
        ("{type: math, weight: heavy}", ".weight: should be a valid number"),
        ("{type: math, weight: .nan}", ".weight: should be a finite number"),
        ("{type: math, on_failure: zero}", ".on_failure: should be mask, neutral, a number"),
        ("{type: math, on_failure: {slow: 0}}", ".on_failure: should be mask, neutral, a number"),
        ("{type: math, on_failure: {cancelled: 0}}", ".on_failure.cancelled: a cancelled rollout is always"),
        ("{type: math, when: b > 0}", ".when: nothing defines 'b'"),
        ("{type: math, when: a > 0}", ".when: these wait for each other: a -> a"),
        ("{type: math, when: 'step >'}", ".when: is not a valid expression"),
        ("{type: math, outputs: {x: 1}}", ".outputs: a math component has only one result"),
        ("{type: format}", ": give either `pattern` or `tags`"),
        ("{type: format, pattern: '('}", ".pattern: is not a valid regular expression"),
        (r'{type: format, pattern: "\boxed"}', ".pattern: YAML has turned"),
        ("{type: length, limit: 5, buffer: 6}", ".buffer: may not exceed `limit`"),
        ("{type: function, function: f}", ".function: `functions` defines no 'f'"),
        ("{type: reward_model, model: m}", ".model: `models` defines no 'm'"),
        ("{type: judge, endpoints: [x], prompt: p}", ".endpoints: `endpoints` defines no 'x'"),
        ("{type: judge, endpoints: main, prompt: '{{ answer }}'}", ".prompt: nothing defines 'answer'"),
        ("{" + JUDGE + ", scale: [1, 1]}", ".scale: needs two different ends"),
        ("{" + JUDGE + ", verdict: {pattern: '('}}", ".verdict: is not a valid regular expression"),
        ("{" + JUDGE + ", scope: group}", ".prompt: nothing defines 'completion'; it can use completions"),
        ("{" + JUDGE + ", verdict: {choices: {good: 2}}}", ".verdict: a choice's value is off the `scale`"),
        (
            "{" + JUDGE + ", verdict: {choices: {a: 1}, otherwise: 0}}",
            ".verdict: `otherwise` needs `pattern`",
        ),
        ("{" + JUDGE + ", logprobs: true, outputs: {x: 1}}", ".logprobs: `logprobs` cannot be combined"),
        ("{" + JUDGE + ", params: {model: other}}", ".params.model: is set by rewardline"),
    ],
)
def test_a_fault_is_named_by_file_line_key_and_cause(load, component, message):
    with pytest.raises(ConfigError) as raised:
        load(with_components(f"a: {component}"))
    assert str(raised.value).startswith(f"c.yaml:8: rubrics.default.components.a{message}")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "c.yaml: the file is empty"),
        ("- a", "c.yaml: should be a mapping"),
        ("rubrics:\n\ta: 1", "c.yaml:2: not valid YAML: .*; use spaces, not tabs"),
        ("a:\xa01\nb: 2", "line 1 has a no-break space after its colon"),
        ("a: é\nb: \x1a", r"c.yaml:2: holds the control character U\+001A"),
        ("models: {}", "c.yaml: rubrics: is required"),
        (
            with_components("a: {type: math}") + "\nbudget: {cost: 5}",
            "c.yaml:2: endpoints.main: needs a `price`",
        ),
        *(
            (
                with_components("a: {type: reward_model, model: rm}").replace(
                    "path: folder", f"path: p, {keys}"
                ),
                message,
            )
            for keys, message in [
                ("task: generate", "c.yaml:4: models.rm.task: is only for `engine: vllm`"),
                ("engine: sglang", "name its server in `endpoints`"),
                ("engine: vllm, endpoints: other", "`endpoints` defines no 'other'"),
                ("engine: vllm, endpoints: main, colocated: true", "only for a model without `endpoints`"),
                ("engine: vllm, task: generate", "'rm' generates text; name it in a judge's `endpoints`"),
                ("engine: vllm, task: generate, host: 0.0.0.0", "needs `api_key_env`"),
            ]
        ),
        ("a: &a [*a]", r"c.yaml:1: the alias \*a is inside its own anchor"),
        pytest.param(LAUGHS, "c.yaml:6: with aliases expanded, has more than 50000 keys", id="laughs"),
        pytest.param(
            LAUGHS.replace("[", "{<<: [").replace("]", "]}"), "c.yaml:6: with aliases expanded", id="merges"
        ),
        pytest.param(
            f"a: &a {'x' * 10_000}\nb: &b [{'*a,' * 50}]\nc: [{'*b,' * 50}]",
            "c.yaml:3: with aliases expanded, has more than 16 MiB of text",
            id="text",
        ),
        pytest.param("- " * 5000, "c.yaml:1: is nested more than 100 deep", id="deep"),
        pytest.param(
            f"a: &a {'[' * 60}{']' * 60}\nb: {'[' * 60}*a{']' * 60}",
            "c.yaml:2: is nested more than 100 deep",
            id="deep by alias",
        ),
        pytest.param(f"? {'k' * 3000}\n: 1", "c.yaml:1: the path to this key is over", id="long key"),
        (with_components("a: {type: math}", "a: {type: given}"), "c.yaml:9: .*a: is already given on line 8"),
        (with_components("a: {type: math, when: b}", "b: {type: math, when: a}"), "a -> b -> a"),
        (with_components("a: {type: given, outputs: {x: 1}}", "b: {type: math, when: a.y}"), "use a.x"),
        (
            with_components("a: {type: math}") + "\n    reward: a\n    advantage: {estimator: gdpo}",
            "c.yaml:9: ",
        ),
        (
            with_components("a: {type: math}") + "\n    advantage: {leave_one_out: true}",
            "needs `convention: nemo`",
        ),
    ],
)
def test_a_faulty_file_is_refused(load, text, message):
    with pytest.raises(ConfigError, match=message):
        load(text)


def test_another_encoding_is_named(load):
    with pytest.raises(ConfigError, match=r"c\.yaml:2: not UTF-8"):
        load("rubrics: {}\n# café\n", "cp1252")


def test_an_endless_file_is_refused():
    with pytest.raises(ConfigError, match="/dev/zero: is larger than 16 MiB"):
        load_config("/dev/zero")


@pytest.mark.parametrize("key", ["api_key", "api_key_env"])
def test_a_pasted_key_is_refused_without_being_shown(load, key):
    with pytest.raises(ConfigError, match=f"c.yaml:2: endpoints.main.{key}: ") as raised:
        load(with_components("a: {type: math}").replace("model: judge", f"model: judge, {key}: sk-secret"))
    assert "secret" not in str(raised.value)


def test_a_file_as_windows_saves_it_gives_the_same_rubric(load):
    text = with_components("a: &a {type: math, weight: 1e-1}", "b: {<<: *a, weight: 2}")
    clean = load(text).sections
    assert clean.rubrics["default"].weights == {"a": 0.1, "b": 2}
    assert load(text.replace("\n", "\r\n"), "utf-8-sig").sections == clean


def test_a_component_named_length_gates_on_the_rollouts_length(load):
    rubric = load(with_components("length: {type: length, limit: 9, when: length > 1}")).sections.rubrics[
        "default"
    ]
    assert rubric.needs == {"length": []}


def test_traps_are_found(load):
    config = load(
        with_components(
            "a: {type: math, on_failure: 0}",
            "b: {type: reward_model, model: rm, when: a > 0}",
            "c: {type: judge, endpoints: main, prompt: '{{ prompt }}'}",
            "fine: {" + JUDGE + ", when: a > 0, on_failure: 0}",
        )
    )
    negative, masks, blind = traps(config)
    assert negative.startswith("c.yaml:9: rubrics.default.components.b.when: it can be negative")
    assert "in spite of a's on_failure" in masks and "does not show the completion" in blind


TRAINERS_FILES = ("fapo.yaml", "allocation.yaml", "rewardline.yaml", "rlvr.yaml")  # not our format
SHIPPED = sorted(path for path in CHECKOUT.glob("ops/**/*.yaml") if path.name not in TRAINERS_FILES)


@pytest.mark.parametrize("path", SHIPPED, ids=lambda path: path.parent.name)
def test_shipped_configs_load_without_traps_and_reach_workers_whole(path):
    config = load_config(path)
    assert traps(config) == []
    assert Config.from_snapshot(config.snapshot()).sections == config.sections
