"""Who may read something, besides its owner. What is made of pictures gets no wider an audience than they have."""

import stat
from collections.abc import Iterable

# Any other audience is one group, as `local 100` or `hdfs staff`.
Audience = str
EVERYONE, OWNER = "everyone", "owner"

# The rights that it takes to pass through a folder, to list it too, and to read a file.
PASSING, LISTING, READING = 0o1, 0o5, 0o4


def admitted(mode: int, group: str, rights: int) -> Audience:
    if (mode >> 3) & rights != rights:
        return OWNER
    return EVERYONE if mode & rights == rights else group


def narrowest(audiences: Iterable[Audience]) -> Audience:
    """It stops asking once only the owner is left."""
    found = EVERYONE
    for audience in audiences:
        if audience not in (EVERYONE, found):
            found = audience if found == EVERYONE else OWNER
        if found == OWNER:
            break
    return found


def restricted(mode: int, group: str, audience: Audience) -> int:
    """The mode of a file of this `group`, without the rights of anyone outside the audience."""
    return stat.S_IMODE(mode) & ~{EVERYONE: 0, group: stat.S_IRWXO}.get(audience, stat.S_IRWXG | stat.S_IRWXO)
