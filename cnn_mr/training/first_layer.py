"""Lets a trained network take other bands, or another range, than it was trained on."""

from collections.abc import Sequence
from statistics import fmean

import numpy as np

from cnn_mr.datasets.manifest import Inputs
from cnn_mr.graph.ops.layer import INPUT
from cnn_mr.graph.ops.op import Array
from cnn_mr.graph.wiring import Node

# Ranges that differ by more than this factor are taken to be of different instruments.
MOST_STRETCH = 8


def inputs_for(known: Inputs, inputs: Inputs, channels: int) -> Inputs:
    """`inputs` with the `channels` of the new data, and the normalisation of the `known` ones where those go on.

    Grey and colour are converted to each other, and need no new layer.
    """
    if {channels, known.shape.channels} != {1, 3}:
        inputs = inputs.changed(shape=inputs.shape._replace(channels=channels))
    pairs = [(fmean(known.mean), fmean(known.deviation))] * inputs.shape.channels
    for old, new in _places(known, inputs).items():
        stretch, shift = _to_old_bytes(known, old, inputs, new)
        pairs[new] = (known.mean[old] - shift) / stretch, known.deviation[old] / stretch
    mean, deviation = zip(*pairs, strict=True)
    return inputs.changed(mean=mean, deviation=deviation)


def needs_adapting(theirs: Node, ours: Node, known: Inputs, inputs: Inputs) -> bool:
    """Whether these are one convolution of the picture, and the picture's bands have changed."""
    if theirs.op != ours.op or theirs.kind != "conv" or list(ours.sources) != [INPUT]:
        return False
    is_same = _places(known, inputs) == dict(enumerate(range(inputs.shape.channels)))
    is_ungrouped = theirs.parameters[0].shape[1] == known.shape.channels
    return is_ungrouped and not (is_same and known.shape.channels == inputs.shape.channels)


def choices(known: Inputs, inputs: Inputs) -> dict[str, Sequence[int]]:
    """The channels that could lead, by what to call them. There is no choice unless some bands are new."""
    places, channels, step = _places(known, inputs), range(inputs.shape.channels), known.shape.channels
    if not (new := [channel for channel in channels if channel not in places.values()]):
        return {}

    groups = (new[start : start + step] for start in range(0, len(new), step))
    usual: dict[str, Sequence[int]] = {_called(list(places.values()), inputs): (), "all bands": channels}
    return usual | {_called(group, inputs): group for group in groups}


def refinements(ranked: Sequence[Sequence[int]], inputs: Inputs) -> dict[str, Sequence[int]]:
    """Of the `choices`, best first. The best group's bands may do better alone, or together with the next group's."""
    best, *others = (group for group in ranked if 0 < len(group) < inputs.shape.channels)
    groups = [[channel] for channel in best] + [[*best, *other] for other in others[:1]]
    return {_called(group, inputs): group for group in groups}


def _called(channels: Sequence[int], inputs: Inputs) -> str:
    numbers = (inputs.levels.bands[channel] if inputs.levels.bands else channel + 1 for channel in channels)
    return f"band{'s' * (len(channels) > 1)} {','.join(map(str, numbers))}"


def adapted(weight: Array, known: Inputs, inputs: Inputs, leading: Sequence[int]) -> Array:
    """Of [output][band][row][column]. The filters go to the `leading` bands, or else stay with the known ones.

    The other bands start at zero, so that they add no noise until training finds a use for them.
    """
    places, channels = _places(known, inputs), inputs.shape.channels
    filters = np.zeros((len(weight), channels, *weight.shape[2:]), weight.dtype)
    if leading:
        for old in range(known.shape.channels):
            sharing = list(leading[old % len(leading) :: known.shape.channels])
            filters[:, sharing] += weight[:, old, None] / len(sharing)
        return filters
    for old in range(known.shape.channels):
        if old in places:
            filters[:, places[old]] += weight[:, old]
        elif known.shape.channels == 3 and channels == 2:  # Two stains, say, are red and green, and share blue.
            filters += weight[:, old, None] / 2
    return filters


def _places(known: Inputs, inputs: Inputs) -> dict[int, int]:
    """For the known channels that go on, where they now are. Bands that were chosen by number are found by it."""
    old, new = (list(each.levels.bands or range(1, each.shape.channels + 1)) for each in (known, inputs))
    were_numbered = known.levels.bands or len(old) > 3
    is_complete = len(set(old)) == known.shape.channels and len(new) == inputs.shape.channels
    if were_numbered and is_complete and (set(old) <= set(new) or set(new) <= set(old)):
        return {place: new.index(band) for place, band in enumerate(old) if band in new}
    return {place: place for place in range(min(known.shape.channels, inputs.shape.channels))}


def _to_old_bytes(known: Inputs, old: int, inputs: Inputs, new: int) -> tuple[float, float]:
    """A stretch and a shift, so that a temperature, say, still means to the network what it did."""
    before, now = known.levels, inputs.levels
    if not (before.range and now.range) or (before.is_usual and now.is_usual):
        return 1, 0
    (was_low, was_high), (low, high) = before.range[old % len(before.range)], now.range[new % len(now.range)]
    stretch = (high - low) / (was_high - was_low)
    if low >= was_high or high <= was_low or not 1 / MOST_STRETCH <= stretch <= MOST_STRETCH:
        return 1, 0
    return stretch, 255 * (low - was_low) / (was_high - was_low)
