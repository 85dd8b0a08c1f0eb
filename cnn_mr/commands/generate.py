"""`generate`: text from a language model."""

import math
import unicodedata
from typing import Any

from cnn_mr.commands import Code, StrPath
from cnn_mr.commands.arguments import checked
from cnn_mr.commands.load import model_here
from cnn_mr.commands.opening import open_to_use
from cnn_mr.errors import Error
from cnn_mr.mapreduce.configuration import Configuration
from cnn_mr.models.generation import continuation
from cnn_mr.runtime.user_code import read_modules

LENGTH, MAX_LENGTH = 300, 100_000


@checked
def generate(
    checkpoint: StrPath,
    *,
    prompt: str = "",
    length: int = LENGTH,
    temperature: float = 1.0,
    seed: int = 0,
    code: Code = (),
    backend: str = "auto",
    conf_path: StrPath | None = None,
) -> dict[str, Any]:
    """Sample `length` characters to follow the `prompt`. A lower `temperature` keeps closer to the likeliest.

    The result has the `prompt`, what was `generated`, and both together as `text`.
    """
    if not 1 <= length <= MAX_LENGTH:
        raise Error(f"--length must be from 1 to {MAX_LENGTH:,}, not {length}.")
    if not 0 <= temperature < math.inf or seed < 0:
        raise Error("--temperature and --seed must be numbers from 0 up.")
    model = open_to_use(checkpoint, Configuration(conf_path).storage, code)
    if model.task.takes_images:
        raise Error(f"{checkpoint} is for {model.task.subject}, and generates no text.\nUse `predict`.")
    model = model_here(model.with_code(read_modules(code), checkpoint, with_loss=False).for_inference(), backend)
    prompt, alphabet = unicodedata.normalize("NFC", prompt), model.metadata.inputs.classes
    for character in (character for character in prompt if character not in alphabet):
        raise Error(f"--prompt has the character {character!r}, which {checkpoint} does not know.")
    numbers = continuation(model, list(map(alphabet.index, prompt)), length, temperature, seed)
    generated = model.metadata.inputs.spelt(numbers)
    return {"prompt": prompt, "generated": generated, "text": prompt + generated}
