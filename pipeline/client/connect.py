"""A client's core: on the store itself, or behind a gateway."""

from rewardline._pipeline.client.store_transport import StoreTransport
from rewardline._pipeline.client.transport import AnyTransport
from rewardline._pipeline.common.errors import ConfigError
from rewardline._pipeline.config.loading import ConfigSource, load_config


def open_core(
    config: ConfigSource | None, run: str | None, url: str | None, token: str | None, details: bool = False
) -> AnyTransport:
    if url is not None and config is None:
        from rewardline._pipeline.client.gateway_transport import GatewayTransport  # httpx is slow to import

        return GatewayTransport(url, token, run, details)
    if config is None or url is not None:
        raise ConfigError("a client takes either `config` or `url`")
    if isinstance(config, str) and config.startswith(("http://", "https://")):
        raise ConfigError("config: should be a file; a gateway's address goes in `url=`")
    return StoreTransport(load_config(config), run, details)
