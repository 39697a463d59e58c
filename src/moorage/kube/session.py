"""Requests as the kubeconfig's user: straight to the API server, or through kubectl."""

import asyncio
import contextlib
import shutil
from collections.abc import AsyncIterator

from moorage import __version__
from moorage.kube.credentials import Authorization, tls_context
from moorage.kube.http import Http, Request, Response
from moorage.kube.kubeconfig import Context, User
from moorage.kube.kubectl_proxy import KubectlProxy
from moorage.util.errors import Invalid

_LOGIN_SECONDS = 600


class Session:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._through_kubectl = _goes_through_kubectl(context)
        self._proxy: KubectlProxy | None = None
        self._starting = asyncio.Lock()
        cluster = context.cluster
        if self._through_kubectl:
            self._http = Http("http://localhost")
            self._authorization = Authorization(cluster, User())
        else:
            tls = tls_context(cluster, context.user) if cluster.uses_tls else None
            self._http = Http(cluster.server, tls, cluster.tls_server_name)
            self._authorization = Authorization(cluster, context.user)

    def close(self) -> None:
        self._http.close()
        if self._proxy:
            self._proxy.stop()
            self._proxy = None

    @contextlib.asynccontextmanager
    async def request(self, request: Request) -> AsyncIterator[Response]:
        if self._through_kubectl:
            await self._start_kubectl()
        headers = {"User-Agent": f"moorage/{__version__}"}
        if request.gzip and not self._context.cluster.disable_compression:
            headers["Accept-Encoding"] = "gzip"
        used = await self._authorization.header()
        async with self._http.request(request, headers | used) as response:
            if response.status != 401:
                yield response
                return
        headers |= await self._authorization.header(refused=used)  # kubectl renews its own
        async with self._http.request(request, headers) as response:
            yield response

    async def _start_kubectl(self) -> None:
        async with self._starting:
            if self._proxy and self._proxy.running:
                return
            self.close()
            self._proxy = KubectlProxy(self._context)
            self._http.unix_socket = self._proxy.socket
            try:
                await self._proxy.wait_until_serving()
                # The first request runs the exec plugin, which may wait for a person.
                first = Request("GET", "/version", timeout=_LOGIN_SECONDS)
                async with self._http.request(first, {}) as response:
                    answer = (await response.read()).decode(errors="replace").strip()
                if response.status == 500:
                    raise ConnectionError(f"kubectl says: {answer}")
            except BaseException:
                self.close()
                raise


def _goes_through_kubectl(context: Context) -> bool:
    """Whether kubectl makes the connection. Raises if it has to, and is not installed."""
    needed, plugin = list(context.for_kubectl), context.user.exec
    if plugin and plugin.interactive_mode == "Always":
        needed.append("an exec plugin that prompts")
    # Only running a plugin tells whether it needs kubectl, so kubectl gets each one that it'd run.
    for_plugin = (
        plugin and not plugin.api_version.endswith("/v1alpha1") and context.cluster.uses_tls
    )
    if (needed or for_plugin) and shutil.which("kubectl"):
        return True
    if needed:
        proxied = any(one.startswith("$") for one in needed)
        raise Invalid(
            f"The context {context.name} uses {', '.join(needed)}, which Moorage honours only "
            "through kubectl. Put kubectl on PATH, or "
            + ("add the server to $NO_PROXY." if proxied else "use a context without that.")
        )
    return False
