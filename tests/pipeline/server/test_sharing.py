import socket
from types import SimpleNamespace

import psutil
import segno

from pipeline.cli.serve import print_share_links
from pipeline.server.sharing import build_share_urls


def test_share_urls_use_reachable_addresses_and_an_escaped_key(monkeypatch):
    addresses = {"lo": "127.0.0.1", "docker0": "172.17.0.1", "eth0": "192.0.2.9", "wlan0": "192.0.2.7"}
    entries = {name: [SimpleNamespace(family=socket.AF_INET, address=address)] for name, address in addresses.items()}
    monkeypatch.setattr(psutil, "net_if_addrs", lambda: entries)
    monkeypatch.setattr(
        psutil, "net_if_stats", lambda: {name: SimpleNamespace(isup=name != "eth0") for name in entries}
    )
    assert build_share_urls("0.0.0.0", 8000, "a+b &#") == ["http://192.0.2.7:8000/?view=chat#key=a%2Bb%20%26%23"]
    assert build_share_urls("2001:db8::1", 80, "k") == ["http://[2001:db8::1]:80/?view=chat#key=k"]
    assert build_share_urls("127.0.0.1", 8000, "k") == []


def test_share_link_is_printed_with_its_qr_code(capsys):
    url = "http://192.0.2.7:8000/?view=chat#key=" + "k" * 80
    segno.make_qr(url).terminal(compact=True)
    qr_code = capsys.readouterr().out
    print_share_links([url])
    assert capsys.readouterr().out.endswith(f"  {url}\n{qr_code}")
    print_share_links([])
    assert capsys.readouterr().out == ""
