"""The same language model in PyTorch. It runs in PyTorch's interpreter, so it imports nothing of cnn-mr.

For each line `BATCH UNITS FORM` on stdin, it prints the characters a second.
"""

import sys
import time
from collections.abc import Callable
from functools import cache

import torch

ALPHABET, STEPS, SECONDS = 65, 100, 1


@cache
def trainer(batch: int, units: int, form: str) -> Callable[[], None]:
    recurrent = (torch.nn.GRU if form == "GRU" else torch.nn.GRUCell)(ALPHABET, units)
    output = torch.nn.Linear(units, ALPHABET)
    optimizer = torch.optim.AdamW([*recurrent.parameters(), *output.parameters()], fused=True)
    labels = torch.randint(ALPHABET, (STEPS, batch))
    x = torch.nn.functional.one_hot(labels.roll(1, 0), ALPHABET).float()

    def step() -> None:
        optimizer.zero_grad()
        if form == "GRU":
            scores = output(recurrent(x)[0])
        else:
            state = None
            scores = torch.stack([output(state := recurrent(step, state)) for step in x])
        torch.nn.functional.cross_entropy(scores.flatten(0, 1), labels.flatten()).backward()
        optimizer.step()

    step()
    return step


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    for batch, units, form in map(str.split, sys.stdin):
        step, started, steps = trainer(int(batch), int(units), form), time.perf_counter(), 0
        while time.perf_counter() - started < SECONDS:
            step()
            steps += 1
        print(steps * int(batch) * STEPS / (time.perf_counter() - started), flush=True)
