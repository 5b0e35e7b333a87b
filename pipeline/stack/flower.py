"""Flower on loopback. The broker comes from the environment, which keeps its password out of `ps`."""

import os
import sys

from pipeline.dispatch import celery_app

app = celery_app(os.environ["REWARDLINE_BROKER_URL"])

if __name__ == "__main__":
    app.conf.broker_url = app.conf.broker_read_url
    app.set_current()
    app.start(["flower", "--address=127.0.0.1", f"--port={sys.argv[1]}"])
