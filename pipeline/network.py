"""Classification of host names and addresses."""

from ipaddress import ip_address


def is_loopback_host(host: str) -> bool:
    """Whether `host`, a lower-case name or an IP address without brackets, is this machine. No DNS lookup is made."""
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
