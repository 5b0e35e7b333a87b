from functools import partial

import pytest
from sqlalchemy import event

from rewardline import InputError
from rewardline._pipeline.allocation.history import Query, read_history
from rewardline._pipeline.allocation.planning import plan
from rewardline._pipeline.allocation.request import checked_prompts, checked_request
from rewardline._pipeline.config.rubric import Rubric
from rewardline._pipeline.store.queue import singles
from tests.support.operated_store import FUNCTION, PLAIN, checked, migrated_store, store  # noqa: F401

# ruff: noqa: F811


def visits(store, *ids, **options):
    return read_history(store.database, Query("run", "a", ids, **options)).visits


def test_only_valid_results_of_this_runs_training_count(store):
    lenient = Rubric(components={"a": FUNCTION | {"on_failure": 0}})
    store.scored(checked("g", "1", "0", "timeout", prompt_id="q"), rubric=lenient)
    store.scored(checked("g", "crash", "crash", prompt_id="failed", step=1))
    store.scored(checked("g", "1", prompt_id="q", split="test"))
    store.scored(checked("g", "1", prompt_id="q"), run="another")
    store.submit(checked("g", "1", prompt_id="q", step=2))
    assert visits(store, "q", "failed") == {"q": [(1, 2)]}
    store.work()
    assert visits(store, "q") == {"q": [(1, 1), (1, 2)]}


def test_superseded_groups_and_replaced_rollouts_do_not_count(store):
    store.scored(checked("g", "1", "1", prompt_id="q"), checked("h", "1", prompt_id="gone"))
    store.scored(checked("g", "0", "0", "1", prompt_id="q"), checked("h", "1", prompt_id="other"))
    store.collect("g")
    for completion in ("1", "0"):
        single = checked("s", completion, prompt_id="single")
        store.do(singles.add_rollouts, [singles.RolloutSubmission("run", single, PLAIN, 2, 0, False)])
        store.work()
    assert visits(store, "q", "gone", "single") == {"q": [(1, 3)], "single": [(0, 1)]}


def test_only_the_latest_results_are_read_and_failures_do_not_push_them_out(store):
    name = "é\"', {q}"
    said = ["0"] * 3 + ["1"] * 2 + ["crash"] * 2
    store.scored(*(checked("g", *[each] * 32, prompt_id=name, step=step) for step, each in enumerate(said)))
    assert visits(store, name) == {name: [(32, 32), (32, 32)]}


def test_the_database_goes_by_the_index_of_prompts(store):
    store.scored(*(checked("g", "1", prompt_id=f"q{step}", step=step) for step in range(300)))
    store.sql("ANALYZE" if not store.database.file else "SELECT 1")
    sent = []

    def note(connection, cursor, statement, parameters, *_):
        sent.append((statement, parameters))

    event.listen(store.database._reader, "before_cursor_execute", note)
    visits(store, "q1", "q2")
    event.remove(store.database._reader, "before_cursor_execute", note)
    [(statement, parameters)] = sent
    explain = "EXPLAIN QUERY PLAN " if store.database.file else "EXPLAIN "
    with store.database.read() as connection:
        steps = str(connection.exec_driver_sql(explain + statement, parameters).all())
    assert "ix_groups_prompt" in steps and "SCAN scores" not in steps and "Seq Scan" not in steps


def test_a_run_to_warm_up_from_counts_as_older(store):
    store.scored(
        checked("g", "0", "0", prompt_id="q", step=99), checked("h", "1", prompt_id="r"), run="earlier"
    )
    store.scored(checked("g", "1", "1", prompt_id="q"))
    assert visits(store, "q", "r", warm_up="earlier") == {"q": [(2, 2), (0, 2)], "r": [(1, 1)]}
    assert visits(store, "q", warm_up="run") == {"q": [(2, 2)]}
    with pytest.raises(InputError, match="warm_up: the store has no run 'earlir'"):
        visits(store, "q", warm_up="earlir")


def test_a_component_that_is_not_right_or_wrong_is_refused(store):
    store.scored(checked("g", "1", "7", prompt_id="q"))
    with pytest.raises(InputError, match="'a' should score 0 or 1, but gave 7"):
        visits(store, "q")


def test_neighbours_come_with_their_last_user_turn(store):
    chat = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Why?"}]
    store.scored(
        checked("g", "1", prompt=chat, prompt_id="chat"), checked("h", "0", prompt="How?", prompt_id="text")
    )
    history = read_history(store.database, Query("run", "a", ["new"], neighbours=True, texts=True))
    assert history.texts == {"chat": "Why?", "text": "How?"}


def test_a_prompt_is_found_however_it_is_given(store):
    chat, long = [{"role": "user", "content": "Why?"}], "x" * 300
    store.scored(
        *(checked(str(n), "1", prompt=prompt) for n, prompt in enumerate([chat, "How?", long])),
        checked("named", "1", prompt_id="7"),
    )
    known = [chat, {"prompt": chat}, "How?", long, 7, 7.0, "7", {"prompt": "other", "prompt_id": 7}]
    unknown = ["Why?", "p", "", "nul\0", 8, {"prompt_id": "How?"}]
    prompts = checked_prompts(known + unknown)
    request = checked_request(prompts, 8 * len(prompts), 4, 32, "a", "rloo", None, None, None)
    found = plan("run", request, partial(read_history, store.database))
    assert found.seen == [True] * len(known) + [False] * len(unknown)
