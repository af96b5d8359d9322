"""Links with which other devices open the chat-only page."""

import socket
from ipaddress import ip_address
from urllib.parse import quote

import psutil

from pipeline.network import is_loopback_host

# Container and virtual-machine bridges, which other devices cannot reach.
_VIRTUAL_INTERFACE_PREFIXES = ("docker", "br-", "veth", "virbr", "vmnet", "vboxnet")


def format_base_url(host: str, port: int) -> str:
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def build_share_urls(bound_address: str, port: int, api_key: str) -> list[str]:
    """One URL for each non-loopback address of the socket. The key is in the fragment, which browsers do not send."""
    address = ip_address(bound_address)
    if address.is_unspecified:
        hosts = _list_interface_addresses(socket.AF_INET6 if address.version == 6 else socket.AF_INET)
    else:
        hosts = [bound_address]
    path = f"/?view=chat#key={quote(api_key, safe='')}"
    return [format_base_url(host, port) + path for host in hosts if not is_loopback_host(host)]


def _list_interface_addresses(family: socket.AddressFamily) -> list[str]:
    """The addresses of the active interfaces, with those of a private network first."""
    statistics = psutil.net_if_stats()
    addresses = []
    for name, entries in psutil.net_if_addrs().items():
        if name in statistics and statistics[name].isup and not name.lower().startswith(_VIRTUAL_INTERFACE_PREFIXES):
            addresses += [ip_address(entry.address) for entry in entries if entry.family == family]
    addresses.sort(key=lambda address: not address.is_private)
    return [str(address) for address in addresses if not address.is_link_local]
