"""Downloads the publisher's PDFs of the Oxford 3000 and 5000, which may not be redistributed."""

import logging
from pathlib import Path

lazy import httpx2

from model.atomic_io import write_atomically
from pipeline.errors import PipelineError
from pipeline.workspace import Workspace

BASE_URL = "https://www.oxfordlearnersdictionaries.com/external/pdf/wordlists/oxford-3000-5000/"
# The second file has only the 2,000 words beyond the first.
FILES_BY_LIST = {
    "oxford-3000": ["The_Oxford_3000.pdf"],
    "oxford-5000": ["The_Oxford_3000.pdf", "The_Oxford_5000.pdf"],
}
DOWNLOAD_DIRECTORY = "wordlists"
TIMEOUT_SECONDS = 30
MAX_DOWNLOAD_BYTES = 20_000_000

log = logging.getLogger(__name__)


def resolve_wordlist_path(workspace: Workspace, path: Path) -> list[Path]:
    """The PDFs of the list that `path` names, downloaded once per workspace. Any other `path` is returned as it is."""
    file_names = FILES_BY_LIST.get(str(path).lower())
    if file_names is None or path.is_file():
        return [path]
    pdf_paths = [workspace.root / DOWNLOAD_DIRECTORY / name for name in file_names]
    for pdf_path in pdf_paths:
        if pdf_path.exists():
            continue
        try:
            content = _download_pdf(BASE_URL + pdf_path.name)
        except (httpx2.HTTPError, ValueError) as error:
            urls = " and ".join(BASE_URL + name for name in file_names)
            raise PipelineError(
                f"Cannot download {pdf_path.name}: {str(error) or type(error).__name__}\n"
                f"Save {urls} with a browser, then run `pipeline vocab use {' '.join(file_names)}`."
            ) from error
        with write_atomically(pdf_path) as temporary_path:
            temporary_path.write_bytes(content)
        log.info("Downloaded %s. Its copyright belongs to Oxford University Press.", pdf_path)
    return pdf_paths


def _download_pdf(url: str) -> bytes:
    content = bytearray()
    with httpx2.stream("GET", url, follow_redirects=True, timeout=TIMEOUT_SECONDS) as response:
        if not response.is_success:
            raise ValueError(f"the server returned HTTP {response.status_code}.")
        for chunk in response.iter_bytes():
            content += chunk
            if len(content) > MAX_DOWNLOAD_BYTES:
                raise ValueError(f"the response is larger than {MAX_DOWNLOAD_BYTES:,} bytes.")
    if not content.startswith(b"%PDF") or b"%%EOF" not in content:
        raise ValueError("the response is not a complete PDF.")
    return bytes(content)
