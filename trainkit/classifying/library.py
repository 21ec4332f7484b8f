"""Choosing the classes that a catalogue could hold, from the library or from the user's mix."""

from collections.abc import Sequence

import numpy as np

from simgen.core.errors import InputError, unknown
from simgen.core.lightcurves import LightCurves
from simgen.core.photometry import frequencies, named_filter
from simgen.core.settings import Component
from simgen.sources.mixes import read_mix
from simgen.sources.registry import plain_spelling
from trainkit.models.classes import STEADY, UNKNOWN
from trainkit.settings import Classifying

LIBRARY = "classes"

CHECKED = {
    **dict.fromkeys(("rr_lyrae_ab", "rr_lyrae_c"), "ASAS, Stripe 82, Catalina"),
    **dict.fromkeys(("cepheid", "delta_scuti", "mira", "semiregular"), "ASAS"),
    **dict.fromkeys(("sn_ia", "sn_ii", "sn_ibc", "slsn", "tde"), "ZTF"),
    "eclipsing": "ASAS, Catalina",
    "microlensing": "OGLE",
    "agn": "MACHO",
    "pulsar": "VAST",
}
"""The surveys whose real objects each class of the library has been tested on."""

ON_THE_SKY = {"eclipsing": 10, "semiregular": 3, "agn": 3, "rr_lyrae_ab": 3, "scintillator": 3}
"""The weights of the commonest classes in a whole survey, beside 1 for any other.

They understate the differences, so that a rare class can still win: for each delta Scuti star, ZTF
has about 20 binaries and 7 slow giants (Chen et al. 2020).
"""

_HIGHEST_RADIO = 1e12  # Hz.


def is_radio(curves: LightCurves) -> bool:
    """Tell by the bands' frequencies, or if none is known, by fluxes that came in Jy to uJy."""
    frequency, unit = frequencies(curves.epochs), curves.meta.get("flux_unit")
    if np.isfinite(frequency).any():
        return bool(np.nanmedian(frequency) < _HIGHEST_RADIO)
    return unit in (None, "Jy", "mJy", "uJy")


def choose_classes(
    settings: Classifying, radio: bool, labelled: Sequence[str]
) -> dict[str, list[Component]]:
    """Give the components of each class. One that only labels stand for has none.

    By default they are all the classes that suit the band. `unknown` is always among them.
    """
    parts = read_mix(settings.mix or LIBRARY)
    if UNKNOWN not in {part.name for part in parts}:
        parts += tuple(part for part in read_mix(LIBRARY) if part.name == UNKNOWN)
    every: dict[str, list[Component]] = {}
    for part in parts:
        every.setdefault(part.name or part.family, []).append(part)
    suited = {name: [p for p in own if _suits(p, radio)] for name, own in every.items()}
    spelt = {plain_spelling(name): name for name in (*labelled, *every, STEADY)}
    for name in settings.classes:
        if plain_spelling(name) not in spelt:
            raise unknown("class", name, spelt.values())
    asked = [spelt[plain_spelling(name)] for name in settings.classes]
    # The user's own mix says what is wanted, whatever the band.
    asked = asked or [name for name in every if suited[name] or settings.mix]
    names = [name for name in dict.fromkeys([*asked, *labelled]) if name not in (STEADY, UNKNOWN)]
    if len(names) + (STEADY in asked) < 2:
        raise InputError(
            f"there is nothing to tell {names[0] if names else STEADY} from; name at least two "
            f"classes, of which one may be {STEADY}."
        )
    return {name: suited.get(name) or every.get(name, []) for name in (*names, UNKNOWN)}


def class_named(word: str, known: Sequence[str]) -> str:
    """Give the known class that a word spells in another case or with spaces, or else the word."""
    return {plain_spelling(name): name for name in known}.get(plain_spelling(word), word.strip())


def _suits(part: Component, radio: bool) -> bool:
    """Say whether a component's reference band is of the same kind. With none, it suits any."""
    if not part.reference:
        return True
    hertz = named_filter(part.reference)[1] if isinstance(part.reference, str) else part.reference
    return (hertz < _HIGHEST_RADIO) == radio
