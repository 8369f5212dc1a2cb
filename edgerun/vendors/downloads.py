"""The user's cache, and the only use of the network. pooch is slow to import, so that waits."""

import logging
import os
import time
from pathlib import Path

from edgerun.errors import ModelError
from edgerun.vendors.repository import Download

_CONNECT_SECONDS = 3.0
_SILENCE_SECONDS = 10.0
_NO_SUCH_FILE = (403, 404)  # a bucket that may not be listed answers 403
_TRY_LATER = (408, 429, 500, 502, 503, 504)
_PAUSES = (0.5, 2.0)  # seconds before each further try


def cache_folder() -> Path:
    if folder := os.environ.get("EDGERUN_CACHE"):
        return Path(folder).expanduser()
    import pooch

    return Path(pooch.os_cache("edgerun"))


def fetch(download: Download, searched: str) -> Path | None:
    """Download into the cache, which only ever gets a whole, verified file.

    `searched` says where the model was looked for, and starts the message of any error.
    Returns None if the address was a guess, and the server has no such file.
    """
    target = cache_folder() / download.subfolder / download.file_name
    by_hand = (
        f"Fetch {download.url} some other way and save it as {target}, or in a folder "
        "that EDGERUN_MODEL_PATH lists."
    )
    if os.environ.get("EDGERUN_OFFLINE", "") not in ("", "0"):
        raise ModelError(
            f"{searched}\nEDGERUN_OFFLINE is set, so nothing is downloaded.\n{by_hand}"
        )

    import pooch

    def silence(record: logging.LogRecord) -> bool:
        return False

    def download_and_verify(url: str, draft: str, owner: object) -> None:
        Path(draft).unlink()  # pooch made it private; made anew, it gets the umask's mode
        timeout = (_CONNECT_SECONDS, _SILENCE_SECONDS)
        downloader = pooch.HTTPDownloader(timeout=timeout, chunk_size=1 << 16)
        for pause in (*_PAUSES, None):
            try:
                downloader(url, draft, owner)
                break
            except OSError as error:
                if pause is None or not _is_transient(error):
                    raise
                time.sleep(pause)
        if download.verify:
            download.verify(Path(draft))

    pooch.get_logger().addFilter(silence)
    try:
        pooch.retrieve(
            download.url,
            known_hash=download.sha256 and f"sha256:{download.sha256}",
            fname=target.name,
            path=target.parent,
            downloader=download_and_verify,
        )
    except (OSError, ValueError, ModelError) as error:  # the network or the disk; the checksum
        if download.sha256 is None and _status(error) in _NO_SUCH_FILE:
            return None
        raise ModelError(f"{searched}\nThe download failed: {error}\n{by_hand}") from error
    finally:
        pooch.get_logger().removeFilter(silence)
    logging.getLogger("edgerun").warning(
        "Downloaded %s to %s. These weights are not part of edgerun; their licence is %s.",
        download.url,
        target,
        download.licence,
    )
    return target


def _status(error: Exception) -> int | None:
    return getattr(getattr(error, "response", None), "status_code", None)


def _is_transient(error: OSError) -> bool:
    """A busy server or a broken transfer. pooch's own retries would also wait on no network."""
    from urllib3.exceptions import ProtocolError, ReadTimeoutError

    reason = error.args[0] if error.args else None  # requests wraps urllib3's error
    return _status(error) in _TRY_LATER or isinstance(reason, ProtocolError | ReadTimeoutError)
