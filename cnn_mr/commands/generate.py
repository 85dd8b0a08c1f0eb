"""`generate`: text from a language model."""

import unicodedata
from typing import Annotated, Any

from pydantic import Field

from cnn_mr.commands import command
from cnn_mr.commands.opening import model_here, open_to_use
from cnn_mr.commands.options import ComputingOptions, Model, StorageOptions
from cnn_mr.errors import Error
from cnn_mr.models.generation import continuation
from cnn_mr.options import (
    Count,
    Flag,
    Number,
    Text,
    Whole,
)
from cnn_mr.runtime.user_code import read_modules


class GenerateOptions(ComputingOptions, StorageOptions):
    checkpoint: Model
    prompt: Annotated[Text, Flag("The text to go on from.", "TEXT")] = ""
    length: Annotated[Count, Field(le=100_000), Flag("Characters to add.", "N")] = 300
    temperature: Annotated[Number, Field(ge=0), Flag("Lower is more cautious, and 0 takes the likeliest.", "X")] = 1.0
    seed: Annotated[Whole, Flag("Another gives another text.", "S")] = 0


@command
def generate(options: GenerateOptions) -> dict[str, Any]:
    """Sample text from a language model.

    The result has the `prompt`, what was `generated`, and both together as `text`.
    """
    model = open_to_use(options.checkpoint, options.storage, options.code)
    if model.task.takes_images:
        raise Error(f"{options.checkpoint} is for {model.task.subject}, and generates no text.\nUse `predict`.")
    model = model_here(
        model.with_code(read_modules(options.code), options.checkpoint, with_loss=False).for_inference(),
        options.backend,
    )
    prompt, alphabet = unicodedata.normalize("NFC", options.prompt), model.metadata.inputs.classes
    if character := next((character for character in prompt if character not in alphabet), None):
        raise Error(f"--prompt has the character {character!r}, which {options.checkpoint} does not know.")
    numbers = continuation(model, list(map(alphabet.index, prompt)), options.length, options.temperature, options.seed)
    generated = model.metadata.inputs.spelt(numbers)
    return {"prompt": prompt, "generated": generated, "text": prompt + generated}
