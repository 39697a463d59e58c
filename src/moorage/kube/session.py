"""Requests as the kubeconfig's user. lightkube supplies the credentials, and renews them."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Mapping
from pathlib import Path

import httpx2 as httpx
import yaml
from lightkube import ConfigError, KubeConfig
from lightkube.config.client_adapter import ConnectionParams

from moorage import __version__
from moorage.kube.http import Http, Response
from moorage.util.errors import Invalid

TIMEOUT_SECONDS = 15


class Session:
    def __init__(self, kubeconfig: Path | KubeConfig | None) -> None:
        try:
            loaded = (
                KubeConfig.from_file(kubeconfig) if isinstance(kubeconfig, Path) else kubeconfig
            )
            config = (loaded or KubeConfig.from_env()).get()
            assert config
            settings = ConnectionParams().httpx_params(config)
            self._http = Http(settings["base_url"], settings["verify"], TIMEOUT_SECONDS)
        except (ConfigError, OSError, KeyError, TypeError, ValueError, yaml.YAMLError) as error:
            raise Invalid(f"No cluster is configured ({error}). Give --kubeconfig.") from None
        self.namespace = config.namespace
        self._auth: httpx.Auth = settings["auth"] or httpx.Auth()
        self._credentials: dict[str, str] | None = None
        self._renewing = asyncio.Lock()

    def close(self) -> None:
        self._http.close()

    @contextlib.asynccontextmanager
    async def request(
        self,
        method: str,
        path: str,
        query: Mapping[str, str],
        content: bytes = b"",
        content_type: str = "application/json",
    ) -> AsyncIterator[Response]:
        headers = {"User-Agent": f"moorage/{__version__}", "Content-Type": content_type}
        used = await self._renewed(None) if self._credentials is None else self._credentials
        async with self._http.request(method, path, query, headers | used, content) as response:
            if response.status != 401:
                yield response
                return
        headers |= await self._renewed(used)
        async with self._http.request(method, path, query, headers, content) as response:
            yield response

    async def _renewed(self, refused: dict[str, str] | None) -> dict[str, str]:
        """The credentials' headers. lightkube signs a request, and signs anew after a 401."""
        async with self._renewing:
            if self._credentials is None or self._credentials is refused:
                request = httpx.Request("GET", "/")
                async with contextlib.aclosing(self._auth.async_auth_flow(request)) as flow:
                    try:
                        await anext(flow)
                        if refused is not None:
                            await flow.asend(httpx.Response(401))
                    except StopAsyncIteration:
                        pass
                    except ConfigError as error:
                        raise Invalid(f"The kubeconfig gives no credentials: {error}") from None
                signed = request.headers.get("Authorization")
                self._credentials = {"Authorization": signed} if signed else {}
            return self._credentials
