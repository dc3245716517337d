"""Files from Hugging Face's hub. What is in its cache is used without a word to the network."""

import contextlib
import re
import shlex
from pathlib import Path

import tenacity

from capsjax.errors import InputError
from capsjax.messages import log

_ATTEMPTS, _LARGE = 4, 10**6


class NoSuchModel(Exception):
    """The hub has answered that it has none of that name, or none that is public."""


def is_name(backbone: str) -> bool:
    """Whether it has the form of one. A folder of that name comes first."""
    return bool(re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", backbone))


def revision_of(file: Path) -> str:
    """The commit that a fetched file is from, after which the cache names its folder."""
    return file.parent.name


def fetch(name: str, file: str, revision: str | None) -> Path | None:
    """None only where the hub has said that the model has no such file."""
    import huggingface_hub as hub
    from huggingface_hub import errors

    if (cached := hub.try_to_load_from_cache(name, file, revision=revision)) is not None:
        return Path(cached) if isinstance(cached, str) else None
    try:
        return _download(name, file, revision)
    except errors.GatedRepoError:
        raise InputError(
            f"{name} is gated. Accept its terms on its page on the hub, and then run: hf auth login"
        ) from None
    except errors.RepositoryNotFoundError:
        raise NoSuchModel from None
    except Exception as error:  # The hub's releases use several HTTP libraries, and their errors.
        if _status_of(error) == 404 and isinstance(error, errors.EntryNotFoundError):
            with contextlib.suppress(Exception):  # So that the cache knows it too.
                hub.hf_hub_download(name, file, revision=revision)
            return None
        cause = str(error).strip().partition("\n")[0]
        if _may_pass(error):
            cause = f"the hub answers {_status_of(error)} for {file}. Try again in a few minutes."
        folder = shlex.quote(name.partition("/")[2])
        raise InputError(
            f"Cannot fetch {name}: {cause}\nOn a machine with a network, run\n  hf download {name} "
            f"--exclude '*.bin' --local-dir {folder}\nThen copy that folder here, and pass "
            f"--backbone={folder}."
        ) from None


def _status_of(error: BaseException | None) -> int:
    """That of the answer behind an error, or 0 if there was none."""
    if error is None:
        return 0
    response = getattr(error, "response", None)
    return getattr(response, "status_code", 0) or _status_of(error.__cause__)


def _may_pass(error: BaseException) -> bool:
    return _status_of(error) == 429 or _status_of(error) >= 500


@tenacity.retry(
    retry=tenacity.retry_if_exception(_may_pass),
    stop=tenacity.stop_after_attempt(_ATTEMPTS),
    wait=tenacity.wait_exponential(),
    reraise=True,
)
def _download(name: str, file: str, revision: str | None) -> Path:
    import huggingface_hub as hub

    # A download would retry for half a minute before it said that there is no network.
    size = hub.get_hf_file_metadata(hub.hf_hub_url(name, file, revision=revision)).size or 0
    if size >= _LARGE:
        log.info(f"Fetching {name}, {size / 1e6:.0f} MB, from Hugging Face's hub.")
    return Path(hub.hf_hub_download(name, file, revision=revision))
