"""Installed fonts for the characters that matplotlib's default font lacks."""

import logging

from matplotlib import font_manager
from matplotlib.ft2font import FT2Font

DEFAULT_FAMILY = "DejaVu Sans"

logger = logging.getLogger(__name__)


def choose_font_families(text: str) -> list[str]:
    """The default family, then fallbacks that cover the rest of `text`. Logs a warning if none does."""
    families, characters = [DEFAULT_FAMILY], {character for character in text if character.isprintable()}
    missing = _find_missing_characters(FT2Font(font_manager.findfont(DEFAULT_FAMILY)), characters)
    # matplotlib's own list is a cache, which lacks a font that was installed later.
    paths = font_manager.findSystemFonts() if missing else []
    for path in sorted(paths, key=lambda path: ("regular" not in path.lower(), path)):
        try:
            font = FT2Font(path)
            if (still_missing := _find_missing_characters(font, missing)) == missing:
                continue
            font_manager.fontManager.addfont(path)
        except RuntimeError, OSError:  # a damaged or bitmap font
            continue
        families.append(font.family_name)
        if not (missing := still_missing):
            break
    if missing:
        logger.warning(
            "No installed font has the characters %s, so the figure shows placeholders for them. Install one that does "
            "(for Chinese, Japanese and Korean, Noto Sans CJK), or write a .csv file.",
            "".join(sorted(missing)[:20]),
        )
    return families


def _find_missing_characters(font: FT2Font, characters: set[str]) -> set[str]:
    return {character for character in characters if not font.get_char_index(ord(character))}
