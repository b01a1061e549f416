"""Downloads a model's file from the Hugging Face hub."""

from pathlib import Path

from rotdet.errors import InputError

PREFIX = "hf:"
FILE = "model.safetensors"


def download(name: str, advice: str, *, latest: bool = False) -> Path:
    """The file of OWNER/NAME. A cached copy will do, unless the `latest` can be had."""
    import huggingface_hub as hub

    cached = None
    try:
        cached = hub.try_to_load_from_cache(name, FILE)
        if latest or not isinstance(cached, str):
            # One quick request first: the download itself retries for half a minute when offline.
            hub.get_hf_file_metadata(hub.hf_hub_url(name, FILE), timeout=10)
            return Path(hub.hf_hub_download(name, FILE))
    except Exception as error:  # The hub raises its HTTP client's errors as well as its own.
        if not isinstance(cached, str):
            raise InputError(
                f"Could not download {FILE} of {name} from the Hugging Face hub "
                f"({type(error).__name__}). {advice}"
            ) from error
    return Path(cached)
