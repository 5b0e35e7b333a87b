"""The viewer's routes. Every state of a page is in its URL."""

import base64
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, Literal, TypeVar
from urllib.parse import parse_qsl

from pydantic import BaseModel, ValidationError
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp

from rewardline._pipeline.common.errors import InputError, RewardlineError
from rewardline._pipeline.common.json_values import sanitize_text
from rewardline._pipeline.common.validation import cause, dotted
from rewardline._pipeline.rollouts.images import ImageError, picture_at
from rewardline._pipeline.store.db.connection import COMMAND_SILENCE_SECONDS, Database, StoreUnavailable
from rewardline._pipeline.store.db.migrate import stated_revision
from rewardline._pipeline.store.fleet.heartbeats import live_workers
from rewardline._pipeline.store.queries.marks import set_mark
from rewardline._pipeline.store.queries.status import has_run, run_progress, spending
from rewardline._pipeline.store.queries.viewer import stored_group, stored_image
from rewardline._pipeline.viewer import listing, overview
from rewardline._pipeline.viewer.following import PAGE_WAITS_SECONDS, FollowedRun
from rewardline._pipeline.viewer.group import GroupPlace, group_page
from rewardline._pipeline.viewer.guard import ViewerGuard, posted
from rewardline._pipeline.viewer.listing import GroupFilter, RowId
from rewardline._pipeline.viewer.rendering import PAGES, page, query, url
from rewardline._pipeline.viewer.timing import step_times, waiting_rows

RUNS_SHOWN = 200
RUNS_IN_MEMORY = 4
OUTCOMES_COUNTED = 10_000

_Parameters = TypeVar("_Parameters", bound=BaseModel)


class MarkForm(BaseModel):
    rollout: RowId
    mark: Literal["right", "wrong", "none"]


class StillReading(Exception):
    """None of the run is in memory yet."""


def parsed(model: type[_Parameters], given: Mapping[str, str]) -> _Parameters:
    """A form sends its empty fields too."""
    try:
        return model.model_validate({key: sanitize_text(value) for key, value in given.items() if value})
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"{dotted(first['loc'])}: {cause(first)}") from None


class Site:
    def __init__(self, database_url: str) -> None:
        # SQLite's readers of one Database take turns, and a page must not queue behind a long read.
        self._database, self._searched = Database(database_url), Database(database_url)
        background = Database(database_url, COMMAND_SILENCE_SECONDS)
        self._followed = lru_cache(RUNS_IN_MEMORY)(lambda name: FollowedRun(background, name))

    def runs(self, request: Request) -> Response:
        with self._database.read() as connection:
            runs, workers = (
                run_progress(connection, None, RUNS_SHOWN, OUTCOMES_COUNTED),
                live_workers(connection),
            )
        return page("runs", runs=runs, workers=workers, store=str(self._database), most=RUNS_SHOWN)

    def run(self, request: Request) -> Response:
        wanted, common = self._of_run(request)
        summary, followed = common["summary"], self._followed(wanted.run)
        groups = wanted.placed(summary.groups)
        with self._database.read() as connection:
            waiting = waiting_rows(connection, wanted.run)
            account = next((each for each in spending(connection) if each.name == wanted.run), None)
            [progress] = run_progress(connection, wanted.run, 1, 1) or [{"assembling": 0}]
        return page(
            "run",
            **common,
            groups=groups,
            scores=overview.score_curves(summary, groups),
            health=overview.health_curves(summary, groups),
            failures=overview.failure_rows(summary, groups),
            spent=overview.spending_rows(summary, groups),
            account=account,
            waiting=waiting,
            assembling=progress["assembling"],
            checked=followed.checked.get(0 if followed.checked.value else PAGE_WAITS_SECONDS),
            unchecked=followed.checked.trouble,
        )

    def groups(self, request: Request) -> Response:
        wanted, common = self._of_run(request)
        summary = common["summary"]
        found = listing.find_groups(
            self._searched if wanted.scans else self._database, summary, wanted, listing.GROUPS_SHOWN
        )
        with self._database.read() as connection:
            rows = listing.shown_rows(connection, wanted, found.groups)
        return page(
            "groups",
            **common,
            found=found,
            rows=rows,
            curves=overview.score_curves(summary, wanted.placed(summary.groups)) if wanted.prompt else [],
            sorts={name: each[0] for name, each in listing.SORTS.items()},
            kinds=listing.KINDS,
        )

    def next_group(self, request: Request) -> Response:
        """The neighbour of a group in its list. Past either end is the list itself."""
        wanted, common = self._of_run(request)
        found = listing.find_groups(self._searched, common["summary"], wanted, 1)
        for row in found.groups.to_dict("records"):
            place = {"run": wanted.run, "split": row["split"], "step": row["step"], "id": row["name"]}
            return RedirectResponse(url("group", **place, among=query(wanted.parameters())), 303)
        return RedirectResponse(url("groups", **wanted.parameters()), 303)

    def group(self, request: Request) -> Response:
        place = parsed(GroupPlace, request.query_params)
        own_step = {"split": place.split, "step": str(place.step)}
        among = parsed(
            GroupFilter, (dict(parse_qsl(place.among)) if place.among else own_step) | {"run": place.run}
        )
        with self._database.read() as connection:
            if not (group := stored_group(connection, place.run, place.split, place.step, place.id)):
                where = f"step {place.step} of the split {place.split}"
                raise HTTPException(404, f"The run '{place.run}' has no group '{place.id}' at {where}.")
            values = group_page(connection, group, place)
        return page("group", **values, place=place, among=among, run=place.run)

    def timing(self, request: Request) -> Response:
        wanted, common = self._of_run(request)
        groups = wanted.placed(common["summary"].groups)
        if not wanted.step and len(groups):
            groups = groups[groups["step"] == groups["step"].max()]
        steps = common["summary"].listed["step"]
        with self._database.read() as connection:
            times = step_times(connection, common["summary"], groups)
        neighbours = steps[steps < groups["step"].min()].max(), steps[steps > groups["step"].max()].min()
        return page("timing", **common, **times, groups=groups, neighbours=neighbours)

    def image(self, request: Request) -> Response:
        with self._database.read() as connection:
            stored = stored_image(connection, sanitize_text(request.query_params.get("hash", ""))) or ""
        try:  # It goes by the bytes, so no SVG or HTML is served, whatever the rollout called it.
            address = picture_at(stored if stored.startswith("data:") else f"data:;base64,{stored}").url
        except ImageError:
            raise HTTPException(404, "The store has no such image.") from None
        kind, _, data = address.removeprefix("data:").partition(";base64,")
        return Response(
            base64.b64decode(data), media_type=kind, headers={"Cache-Control": "private, max-age=3600"}
        )

    async def mark(self, request: Request) -> Response:
        form = parsed(MarkForm, await posted(request))

        def store() -> bool:
            with self._database.write() as connection:
                return set_mark(connection, form.rollout, {"right": 1, "wrong": 0, "none": None}[form.mark])

        if not await run_in_threadpool(store):
            raise HTTPException(409, "That rollout has been replaced or pruned. Load its group again.")
        return Response(status_code=204)

    def health(self, request: Request) -> Response:
        try:
            with self._database.read() as connection:
                stated_revision(connection)
        except StoreUnavailable:  # it needs no token, so it does not name the store
            return PlainTextResponse("the store does not answer", 503)
        return PlainTextResponse("ok")

    def _of_run(self, request: Request) -> tuple[GroupFilter, dict[str, Any]]:
        """With the values that every page of a run has."""
        wanted = parsed(GroupFilter, request.query_params)
        with self._database.read() as connection:
            if not has_run(connection, wanted.run):
                raise HTTPException(404, f"The store has no run '{wanted.run}'.")
        kept = self._followed(wanted.run).summary
        if (summary := kept.get(PAGE_WAITS_SECONDS)) is None:
            raise RewardlineError(kept.trouble) if kept.trouble else StillReading(wanted.run)
        return wanted, {"run": wanted.run, "wanted": wanted, "summary": summary, "trouble": kept.trouble}


def _problem(request: Request, error: Exception) -> Response:
    if isinstance(error, StillReading):
        return page("problem", 202, run=str(error), message="Reading the run\u2026", retries=True)
    if isinstance(error, HTTPException):
        status, message = error.status_code, error.detail
    else:
        status, message = 400 if isinstance(error, InputError) else 503, str(error)
    if request.method == "POST":
        return PlainTextResponse(message, status)
    return page("problem", status, message=message, retries=status == 503)


def _file(name: str, kind: str) -> Route:
    content = PAGES.joinpath(name).read_bytes()
    return Route(f"/{name}", lambda request: Response(content, media_type=kind))


def build_viewer(database_url: str, token: str | None) -> ASGIApp:
    site = Site(database_url)
    routes = [
        Route("/", site.runs),
        Route("/run", site.run),
        Route("/groups", site.groups),
        Route("/next", site.next_group),
        Route("/group", site.group),
        Route("/timing", site.timing),
        Route("/image", site.image),
        Route("/mark", site.mark, methods=["POST"]),
        Route("/health", site.health),
        _file("viewer.css", "text/css"),
        _file("viewer.js", "text/javascript"),
    ]
    handlers: dict[Any, Any] = dict.fromkeys([HTTPException, RewardlineError, StillReading], _problem)
    return ViewerGuard(Starlette(routes=routes, exception_handlers=handlers), token)
