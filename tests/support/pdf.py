"""Made-up PDFs in the layout of the Oxford lists, and a loopback server for them."""

from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest
from pypdf import PdfWriter
from pypdf.generic import ContentStream, DictionaryObject, NameObject


def write_pdf(path, *pages):
    def build_dictionary(**values):
        return DictionaryObject({NameObject(f"/{key}"): value for key, value in values.items()})

    font = {"Type": "/Font", "Subtype": "/Type1", "BaseFont": "/Helvetica", "Encoding": "/WinAnsiEncoding"}
    writer = PdfWriter()
    for text in pages:
        page = writer.add_blank_page(600, 800)
        fonts = build_dictionary(F1=build_dictionary(**{key: NameObject(value) for key, value in font.items()}))
        page[NameObject("/Resources")] = build_dictionary(Font=fonts)
        text_operators = " ".join(f"<{line.encode('cp1252').hex()}> Tj T*" for line in text.splitlines())
        content = ContentStream(None, writer)
        content.set_data(f"BT /F1 10 Tf 14 TL 40 760 Td {text_operators} ET".encode("ascii"))
        page.replace_contents(content)
    writer.write(path)
    return path


@pytest.fixture
def oxford_directory(tmp_path, monkeypatch):
    """The directory that stands in for the publisher's site, in this process."""
    directory = tmp_path / "site"
    directory.mkdir()
    core_entries = "be v. A1\ngo v. A1\ngood adj. A1\nday n. A1\nhave v. A1\ndog n. A1\nladder n. B1"
    write_pdf(directory / "The_Oxford_3000.pdf", core_entries)
    write_pdf(directory / "The_Oxford_5000.pdf", "abolish v. C1\nwander v. B2")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=directory)) as server:
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setattr("pipeline.corpus.oxford.BASE_URL", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield directory
        server.shutdown()
