"""Downloading a file, with retries, resuming and a progress bar."""

from pathlib import Path

import gdown
import requests
import tenacity

from capsjax.messages import log

_ATTEMPTS = 5
_SECONDS_TO_CONNECT, _SECONDS_TO_ANSWER = 10, 60
_TRY_LATER = (408, 429, 500, 502, 503, 504)

FAILURES = (requests.RequestException, gdown.exceptions.DownloadError)


def _may_pass(error: BaseException) -> bool:
    if isinstance(error, requests.HTTPError) and error.response is not None:
        return error.response.status_code in _TRY_LATER
    return isinstance(error, FAILURES)


def _announce(state: tenacity.RetryCallState) -> None:
    log.warning(f"The download failed. Attempt {state.attempt_number + 1} of {_ATTEMPTS} follows.")


@tenacity.retry(
    retry=tenacity.retry_if_exception(_may_pass),
    stop=tenacity.stop_after_attempt(_ATTEMPTS),
    wait=tenacity.wait_exponential(0.5),
    before_sleep=_announce,
    reraise=True,
)
def download(url: str, folder: Path) -> Path:
    """Fetches a file into this folder, or the rest of one that is partly there."""
    path = folder / url.rpartition("/")[2]
    parts = {part: part.stat().st_size for part in folder.glob(f"{path.name}*.part")}
    try:
        timeout = (_SECONDS_TO_CONNECT, _SECONDS_TO_ANSWER)
        gdown.download(url, str(path), resume=True, use_cookies=False, timeout=timeout)
    except gdown.exceptions.DownloadError:
        for part, size in parts.items():
            if part.stat().st_size == size:  # The server will not resume, so start afresh.
                part.unlink()
        raise
    return path
