"""Settles which class each value of a source's masks stands for, by its legend, by a model, or by the values alone."""

import logging
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from cnn_mr.datasets.manifest import Inputs
from cnn_mr.datasets.masks.files import NO_VALUE, value_of
from cnn_mr.datasets.masks.regions import BACKGROUND, COLOUR, Legend, Value
from cnn_mr.datasets.masks.tiles import IGNORED
from cnn_mr.datasets.masks.values import LEAST_SOLID, Counted, count_objects, named, total
from cnn_mr.datasets.readers.labels.sheet import listed
from cnn_mr.datasets.source import natural_order, words
from cnn_mr.errors import Error

log = logging.getLogger(__name__)

FOREGROUND = "foreground"
WHITES, VOC_VOID = (255, 65535), COLOUR + 0xE0E0C0
# Values up to this are classes' numbers, however few of them occur. No one would choose such grey levels.
SMALL_NUMBER = 20
# Thin values are specks if they have a smaller share of the pixels that white has.
SPECKS = 0.05
_FOR_BACKGROUND = {BACKGROUND, "bg", "ground", "other", "rest", "none", "no", "non", "not", "empty", "normal"}
_FOR_BACKGROUND |= {"negative", "nothing", "void", "unlabeled", "unlabelled", "unknown"}

# The class that each value stands for.
Meanings = dict[Value, str]


class Told(NamedTuple):
    """What is known apart from the masks: the `legend`, `--ignore-label`, and a `model` that they are for."""

    origin: str
    legend: Legend = Legend()
    ignore: Sequence[int | str] = ()
    model: Inputs | None = None

    @property
    def ignored_values(self) -> set[Value]:
        own = {NO_VALUE, *(self.model.ignored_values if self.model else ())}
        names = self.ignored_names
        by_name = (value for value, name in self.by_legend.items() if name in names)
        return set(map(value_of, own.union(by_name, (v for v in map(_as_value, self.ignore) if v is not None))))

    @property
    def ignored_names(self) -> set[str]:
        """A number may be the name of a region."""
        own = (str(label) for label in self.ignore if isinstance(label, str) or not self.legend.values)
        return {*own, *(self.model.ignored_names if self.model else ())}

    @property
    def by_legend(self) -> Meanings:
        return dict(
            zip(map(value_of, self.legend.values or range(len(self.legend.names))), self.legend.names, strict=True)
        )

    @property
    def by_model(self) -> Meanings:
        """It is empty if the source has a legend of its own, which differs from the model's."""
        if not (model := self.model):
            return {}
        values = model.mask_values or range(len(model.classes))
        own = dict(zip(map(value_of, values), model.classes, strict=True))
        names = tuple(name for name in self.legend.names if name in model.classes or name not in self.ignored_names)
        is_numbered = list(self.by_legend) == list(range(len(self.legend.names)))
        return own if not names or (is_numbered and model.mask_values and names == model.classes) else {}

    @property
    def known(self) -> list[Value]:
        return list(self.by_model or self.by_legend)


class Classes(NamedTuple):
    """All but the `meanings` are as in `Inputs`."""

    names: tuple[str, ...]
    meanings: Meanings
    mask_values: tuple[Value, ...]
    ignored_values: tuple[Value, ...]
    ignored_names: tuple[str, ...]


def settled(files: Sequence[Counted], drawn: Collection[str], told: Told) -> Classes:
    """Of masks that are `files` of values, and of those with regions that have the names `drawn`."""
    model, ignored = told.model, told.ignored_values
    meanings = _of_values(files, told) if files else {}
    names = [*(model.classes if model else ()), *meanings.values()]
    if drawn and not model:
        listed_names = [*names, *told.legend.names, *sorted(drawn, key=natural_order)]
        names = [BACKGROUND] * (BACKGROUND in drawn and BACKGROUND not in [*names, *told.legend.names]) + listed_names
    names = list(dict.fromkeys([*names, *sorted(drawn, key=natural_order)]))
    if unknown := [
        label for label in told.ignore if _as_value(label) is None and label not in {*names, *told.legend.names}
    ]:
        raise Error(f"--ignore-label `{unknown[0]}` is no class of {told.origin}, which has {listed(names, 12)}.")
    by_name = told.ignored_names - ({str(label) for label in told.ignore if isinstance(label, int)} - set(drawn))
    left_out = [name for name in names if name in by_name or (meanings and _is_ignored(name, meanings, ignored))]
    meanings = {value: name for value, name in meanings.items() if name not in left_out and value not in ignored}
    names = [name for name in names if name not in left_out or (model and name in model.classes)]
    if len(names) > IGNORED:
        raise Error(
            f"the masks of {told.origin} have {len(names):,} classes, past the limit of {IGNORED}.\n"
            "If each object has a value of its own, give all objects of a class the same."
        )
    is_coloured = any(value >= COLOUR for value in meanings)
    firsts = {name: value for value, name in reversed(meanings.items())}
    values = [COLOUR + v * 0x010101 if is_coloured and v < 256 else v for v in (firsts.get(n, NO_VALUE) for n in names)]
    if model and tuple(names) == model.classes:
        mask_values = model.mask_values
    else:
        mask_values = tuple(values) if firsts.keys() >= set(names) else ()
    unread = ignored.union(*(file.pixels for file in files)) - {NO_VALUE, *meanings}
    return Classes(
        tuple(names),
        meanings,
        mask_values,
        tuple(sorted(unread)),
        tuple(sorted({*left_out, *by_name.intersection(told.legend.names), *(model.ignored_names if model else ())})),
    )


def _is_ignored(name: str, meanings: Meanings, ignored: Collection[Value]) -> bool:
    values = [value for value, own in meanings.items() if own == name]
    return bool(values) and all(value in ignored for value in values)


def _as_value(label: int | str) -> Value | None:
    if isinstance(label, int):
        return label
    return COLOUR + int(label[1:], 16) if re.fullmatch(r"#[0-9a-fA-F]{6}", label) else None


def _of_values(files: Sequence[Counted], told: Told) -> Meanings:
    pixels, ignored = total(file.pixels for file in files), told.ignored_values
    meanings = told.by_model or told.by_legend
    present = pixels.keys() - ignored
    _require_more_than_void(pixels.keys(), told)
    if void := _void(files, present) - meanings.keys():
        _require_no_name_for(void, pixels, present, told)
        _require_more_than_specks(void, files, present, told)
        log.info("Ignoring the pixels with the value %s, which is plainly no class.", _some(void))
    present -= void
    if not meanings:
        return _by_themselves(files, present, told)
    if present <= meanings.keys():
        return meanings
    if other := _read_otherwise(pixels, present, meanings, told):
        pairs = [f"{named(value)} as `{name}`" for value, name in other.items() if value in present]
        log.info("Reading the masks' value %s.", listed(pairs, 6))
        return other
    unknown, whose = present - meanings.keys(), _whose(told)
    if _is_most(unknown, pixels, present):
        raise Error(
            f"{whose} has classes for {_some(meanings)}, but most of what the masks of {told.origin} mark has "
            f"{_some(unknown)}.\nGive the masks those values, or pass --ignore-label for any that is no class."
        )
    _require_named_background(unknown, pixels, told)
    share = sum(pixels[value] for value in unknown) / pixels.total()
    log.info(
        "Ignoring the value %s (%.1f%% of the pixels), for which %s has no class.", _some(unknown), 100 * share, whose
    )
    return meanings


def _whose(told: Told) -> str:
    return told.legend.origin or ("the legend" if told.legend.names else "the model")


def _some(values: Iterable[Value]) -> str:
    return listed(list(map(named, sorted(values))), 5)


def _is_most(values: Collection[Value], pixels: Counter[Value], present: Collection[Value]) -> bool:
    """Of what is not 0."""
    return 2 * sum(pixels[value] for value in values if value) > sum(pixels[value] for value in present if value)


def _void(files: Sequence[Counted], present: set[Value]) -> set[Value]:
    """White beside classes' numbers in the same masks, or the border's colour among PASCAL VOC's."""
    if VOC_VOID in present and len(colours := present - {VOC_VOID, 0}):
        return {VOC_VOID} if not any(value & 0x1F1F1F for value in colours) else set()
    whites = present.intersection(WHITES)
    if not whites or not (numbers := present - {white := max(whites), 0}) or max(numbers) > white:
        return set()
    are_numbers = max(numbers) <= SMALL_NUMBER or any(value == 1 or value - 1 in numbers for value in numbers)
    is_beside = any(white in file.pixels and not numbers.isdisjoint(file.pixels) for file in files)
    return {white} if are_numbers and is_beside else set()


def _require_no_name_for(void: set[Value], pixels: Counter[Value], present: set[Value], told: Told) -> None:
    unused = told.by_legend.keys() - present - told.ignored_values
    if not told.model and unused == {len(told.legend.names) - 1} and _is_most(void, pixels, present):
        raise Error(
            f"the value {_some(void)} in the masks of {told.origin} may be `{told.legend.names[-1]}`, or no class.\n"
            f"For the first, change it to {unused.pop()}. For the second, pass --ignore-label {_some(void)}."
        )


def _require_named_background(unknown: set[Value], pixels: Counter[Value], told: Told) -> None:
    """A list of only the objects' names would give each name to the value before its own."""
    names, is_numbered = told.legend.names, list(told.by_legend) == list(range(len(told.legend.names)))
    if not names or told.by_model or not is_numbered or unknown != {len(names)}:
        return
    if 3 * pixels[0] > 2 * pixels.total() and _FOR_BACKGROUND.isdisjoint(words(names[0])):
        raise Error(
            f"{_whose(told)} has {len(names)} names for the values 0 to {len(names)}, and 0, which it calls "
            f"`{names[0]}`, covers {pixels[0] / pixels.total():.0%} of the masks.\n"
            f"If 0 is the background, begin the names with `{BACKGROUND}`. If not, pass --ignore-label {len(names)}."
        )


def _require_more_than_specks(void: set[Value], files: Sequence[Counted], present: set[Value], told: Told) -> None:
    """A few stray pixels in binary masks would else be learnt in place of the white foreground."""
    pixels, solid = total(file.pixels for file in files), total(file.solid for file in files)
    numbers = present - void - {0}
    marked, marked_solid = (sum(counts[value] for value in numbers) for counts in (pixels, solid))
    if marked < SPECKS * solid[max(void)] and marked_solid < LEAST_SOLID * marked:
        raise Error(
            f"the masks of {told.origin} have areas of {_some(void)}, and only specks of {_some(numbers)}.\n"
            "Pass --ignore-label for the values that are no class."
        )


def _require_more_than_void(values: Collection[Value], told: Told) -> None:
    """Binary masks would lose their whole foreground to a model that ignored white, and the rest would score well."""
    marked = set(values) - told._replace(model=None).ignored_values - {0}
    if marked and marked <= told.ignored_values.intersection(WHITES):
        raise Error(
            f"the masks of {told.origin} mark only {_some(marked)}, which the model's own masks had for no class.\n"
            f"If it is a class here, give it that class's value. If not, pass --ignore-label {max(marked)}."
        )


def _is_binary(present: set[Value]) -> bool:
    """Some programs write 1 for the foreground, and others white."""
    return present <= {0, 1, *WHITES}


def _by_themselves(files: Sequence[Counted], present: set[Value], told: Told) -> Meanings:
    if 0 in present and (len(present) == 2 or _is_binary(present)):
        return {value: FOREGROUND if value else BACKGROUND for value in sorted(present)}
    if count_objects(files, set(WHITES) | told.ignored_values):
        raise Error(
            f"each mask of {told.origin} counts from 1 up, as if each object had a value of its own.\n"
            "Give all objects of a class one value. If these are classes, name them in classes.txt."
        )
    if (whites := present.intersection(WHITES)) and {1, 2} <= present and max(present) in whites:
        raise Error(
            f"some masks of {told.origin} have classes' numbers, and others only 0 and {_some(whites)}.\n"
            f"If that is a class, give it its number. If not, pass --ignore-label {max(whites)}."
        )
    is_coloured = any(value >= COLOUR for value in present)
    return {value: named(value, is_coloured) for value in sorted(present)}


def _read_otherwise(pixels: Counter[Value], present: set[Value], meanings: Meanings, told: Told) -> Meanings | None:
    """For masks that have the same classes as the `meanings`, but plainly other values for them."""
    kept = {value: name for value, name in meanings.items() if value not in told.ignored_values}
    names, is_numbered = list(kept.values()), list(meanings) == list(range(len(meanings)))
    if len(meanings) == 1 and is_numbered and 0 in present and (len(present) == 2 or _is_binary(present)):
        return (
            {0: BACKGROUND} | dict.fromkeys(sorted(present - {0}), meanings[0]) if meanings[0] != BACKGROUND else None
        )
    if told.by_model and told.model and max(present) < len(told.model.classes):  # As `predict` writes them.
        return dict(enumerate(told.model.classes))
    if len(kept) == len(meanings) == 2 and 0 in meanings and _is_binary(present):
        return {0: meanings[0]} | dict.fromkeys(sorted(present - {0}), meanings[max(meanings)])
    if not is_numbered or not told.legend.names:
        return None
    if len(present) != len(names):  # An ignored value may be one of those that the names are for.
        present, names = pixels.keys() - {NO_VALUE}, list(meanings.values())
    if len(present) != len(names):
        return None
    is_ordered = max(present) < COLOUR or (len(present) == 2 and 0 in present)
    is_from_one = present == set(range(1, len(names) + 1))
    are_levels = len(present & meanings.keys()) <= 1 or _is_most(present - meanings.keys(), pixels, present)
    return dict(zip(sorted(present), names, strict=True)) if is_ordered and (is_from_one or are_levels) else None
