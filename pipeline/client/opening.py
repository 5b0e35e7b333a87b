"""A client's core: on the store itself, or behind a gateway."""

from pipeline.client.core import Core
from pipeline.config.loading import ConfigSource, load_config
from pipeline.errors import ConfigError


def open_core(config: ConfigSource | None, run: str | None, url: str | None, token: str | None) -> Core:
    if config is None or url is not None:
        raise ConfigError("a client takes either `config` or `url`")
    return Core(load_config(config), run)
