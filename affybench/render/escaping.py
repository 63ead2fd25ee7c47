"""Escape users' text for terminals, LaTeX and Markdown."""

import re
import unicodedata


def _get_latex_command(letter: str) -> str:
    name = unicodedata.name(letter).split()[-1].replace("LAMDA", "LAMBDA").lower()
    return name.capitalize() if letter.isupper() else name


GREEK_COMMANDS = {
    letter: _get_latex_command(letter) for letter in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"
}
_LATEX_ESCAPES = {
    **{letter: f"$\\{name}$" for letter, name in GREEK_COMMANDS.items()},
    **{char: f"\\{char}" for char in "&%$#_{}"},
    # Bare brackets or a star after a row's end would be read as its options.
    **{char: f"{{{char}}}" for char in "[]*"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": "{}`{}",
    "′": "$'$",
    "≤": r"$\leq$",
    "≥": r"$\geq$",
    "≠": r"$\neq$",
    "≈": r"$\approx$",
    "√": r"$\surd$",
    "∞": r"$\infty$",
    "∑": r"$\sum$",
    "∼": r"$\sim$",
    "−": "$-$",
    "×": r"$\times$",
    "±": r"$\pm$",
    "µ": r"$\mu$",
    "†": r"$\dagger$",
    "‡": r"$\ddagger$",
    **{char: f"$^{digit}$" for digit, char in enumerate("⁰¹²³⁴⁵⁶⁷⁸⁹")},
    **{char: f"$_{digit}$" for digit, char in enumerate("₀₁₂₃₄₅₆₇₈₉")},
}


def replace_control_characters(text: str) -> str:
    """Replace line ends and control characters, which a terminal would interpret, with spaces."""
    return "".join(char if char.isprintable() else " " for char in text)


def escape_latex(text: str) -> str:
    escaped = replace_control_characters(text).translate(str.maketrans(_LATEX_ESCAPES))
    return re.sub(r"-(?=-)", "-{}", escaped)


def escape_latex_symbols(text: str) -> str:
    """In the LaTeX source ``text``, replace the Unicode symbols that pdfLaTeX lacks."""
    return "".join(
        f"{{{_LATEX_ESCAPES[char]}}}" if char in _LATEX_ESCAPES and not char.isascii() else char
        for char in text
    )


def escape_markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&$~^@#]", r"\\\g<0>", replace_control_characters(text))
