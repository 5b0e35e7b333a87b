"""A panel on each of Flower's pages: what waits, and why. Work waits in SQL, where Flower does not look."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from flower.views import BaseHandler
from sqlalchemy import Connection
from tornado import web
from tornado.ioloop import IOLoop
from tornado.template import Loader, Template

from rewardline._pipeline.common.errors import RewardlineError
from rewardline._pipeline.common.worker_kinds import AGGREGATOR_QUEUE
from rewardline._pipeline.store.db.migrate import existing_store
from rewardline._pipeline.store.fleet.heartbeats import live_workers
from rewardline._pipeline.store.queries import status
from rewardline._pipeline.store.queue.aggregate import ready_backlog

_HERE = Path(__file__).parent
_TABLE = Template((_HERE / "flower_waiting.html").read_text())
_PANEL = """
<div id="waiting" class="px-4 pt-3" style="max-height: 45vh; overflow: auto"></div>
<script>
(async function look() {
  const panel = document.getElementById("waiting");
  if (!document.hidden) {
    const reply = await fetch(location.origin + "{{ reverse_url('waiting') }}").catch(() => null);
    panel.innerHTML = reply && reply.ok ? await reply.text() : "Flower does not answer.";
  }
  setTimeout(look, 5000);
})();
</script>
"""

# Opened late, since Flower is of use while the store is away.
_store = cache(existing_store)


@dataclass
class Queue:
    workers: int = 0
    troubles: set[str] = field(default_factory=set)
    rows: list[dict[str, Any]] = field(default_factory=list)


def waiting_queues(connection: Connection) -> dict[str, Queue]:
    """Those that have work or trouble."""
    rows, ready = status.backlog(connection, None), Counter[str]()
    for each in ready_backlog(connection, []):
        ready[each.run] += each.count
    rows += [{"queue": AGGREGATOR_QUEUE, "run": run, "due": count} for run, count in ready.items()]
    workers = live_workers(connection)
    queues = {each["queue"]: Queue() for each in [*rows, *workers]}
    for row in rows:
        queues[row["queue"]].rows.append(row)
    for worker in workers:
        queues[worker["queue"]].workers += 1
        queues[worker["queue"]].troubles.update(filter(None, [worker["trouble"]]))
    return {name: queue for name, queue in queues.items() if queue.rows or queue.troubles}


def waiting_table() -> bytes:
    try:
        with _store().read() as connection:
            return _TABLE.generate(queues=waiting_queues(connection), error=None)
    except RewardlineError as error:
        return _TABLE.generate(queues={}, error=str(error))


class WaitingView(BaseHandler):  # type: ignore[misc]
    @web.authenticated
    async def get(self) -> None:
        self.write(await IOLoop.current().run_in_executor(None, waiting_table))


class PagesWithPanel(Loader):
    def _create_template(self, name: str) -> Template:
        text = Path(self.root, name).read_text(encoding="utf-8")
        return Template(text + _PANEL if name == "navbar.html" else text, name=name, loader=self)
