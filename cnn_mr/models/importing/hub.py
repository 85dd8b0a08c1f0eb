"""Downloads a model's files from the Hugging Face hub, or finds them in its cache."""

import re
from http import HTTPStatus
from pathlib import Path

from cnn_mr.errors import Error
from cnn_mr.interrupts import uninterrupted
from cnn_mr.models.importing.imported import PERHAPS_THROUGH_ONNX

_LOG_IN = "run `hf auth login`, or set HF_TOKEN."


def is_name(address: str) -> bool:
    """Whether a path that does not exist is meant as a model's name. One in an existing folder is a slip."""
    found = re.fullmatch(r"([A-Za-z0-9][\w.-]*)/[\w][\w.-]*", address, re.ASCII)
    is_file = address.lower().endswith((".h5", ".onnx", ".safetensors"))
    return bool(found and not is_file and (found[1] == "timm" or not Path(found[1]).exists()))


def fetch(name: str, file: str) -> Path:
    """The file's folder is named after the model's revision."""
    with uninterrupted():
        from huggingface_hub import errors, hf_hub_download

    try:
        return Path(hf_hub_download(name, file))
    except errors.GatedRepoError as error:  # It is a kind of the next.
        raise Error(
            f"{name} is gated: the Hugging Face hub gives it only to those who have accepted its terms.\n"
            f"Ask for access on its page there. Then {_LOG_IN}"
        ) from error
    except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
        raise Error(
            f"{name} does not exist, here or as a public model on the Hugging Face hub.\nIf it is private, {_LOG_IN}"
        ) from error
    except errors.LocalEntryNotFoundError as error:
        raise _refused(name, error.__cause__) or _out_of_reach(name) from error
    except errors.EntryNotFoundError as error:
        raise Error(
            f"{name} does not exist here, and the Hugging Face hub has no {file} for it. "
            f"cnn-mr never opens pickled weights.\nCheck the name. {PERHAPS_THROUGH_ONNX}"
        ) from error
    except Exception as error:  # Each version of the library has an HTTP client with errors of its own.
        cause = str(error).strip().partition("\n")[0][:200]
        raise _refused(name, error) or _out_of_reach(name, f" ({cause})") from error


def _refused(name: str, error: BaseException | None) -> Error | None:
    """Such as for a token that has expired, or may not read gated models."""
    response = getattr(error, "response", None)
    if response is None or response.status_code not in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        return None
    cause = response.headers.get("X-Error-Message", f"status {response.status_code}")[:200].rstrip(".")
    return Error(f"the Hugging Face hub refuses access to {name}: {cause}.\nCheck your token. To change it, {_LOG_IN}")


def _out_of_reach(name: str, cause: str = "") -> Error:
    return Error(
        f"{name} does not exist here, and cannot be downloaded from the Hugging Face hub{cause}.\n"
        f"Check the name and the network. Or run `hf download {name} --local-dir FOLDER` elsewhere, and give that "
        "folder instead."
    )
