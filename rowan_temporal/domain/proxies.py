"""Which proxy a connection goes through. The rule is the same for model servers and MCP servers."""

import httpx2
from httpx2._utils import URLPattern, get_environment_proxies

# A proxy cannot reach this machine's servers.
_LOOPBACK = dict.fromkeys(("all://localhost", "all://127.0.0.1", "all://[::1]"))


def proxy_for(url: httpx2.URL) -> str | None:
    """The proxy that the environment names for this URL. It raises `ValueError` if that one cannot be used."""
    proxies = get_environment_proxies() | _LOOPBACK
    proxy = next((proxies[rule.pattern] for rule in sorted(map(URLPattern, proxies)) if rule.matches(url)), None)
    if proxy and proxy.lower().startswith("socks"):
        raise ValueError("A SOCKS proxy cannot be used. Name an HTTP proxy in HTTPS_PROXY, or set NO_PROXY.")
    return proxy
