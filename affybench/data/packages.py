"""The catalogue of downloadable packages and of the chips that they describe."""

import re
import tomllib
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from affybench.model.errors import create_unknown_name_error
from affybench.runtime.paths import get_catalogue_directory


@dataclass(frozen=True)
class Package:
    name: str
    kind: str
    version: str
    release: str
    md5: str

    @property
    def file_name(self) -> str:
        return f"{self.name}_{self.version}.tar.gz"

    def get_urls(self) -> list[str]:
        fields = vars(self) | {"lower": self.name.lower()}
        return [template.format(**fields) for template in read_package_catalogue()["addresses"]]


@dataclass(frozen=True)
class KnownChip:
    name: str
    # The names of its packages. A pd package has the sequences too.
    layout: str
    sequences: str = ""
    successor: str = ""
    changed_cells: list[int] = field(default_factory=list)


@cache
def read_package_catalogue() -> dict[str, Any]:
    return tomllib.loads((get_catalogue_directory("datasets") / "packages.toml").read_text("utf-8"))


def get_package(name: str) -> Package:
    packages = read_package_catalogue()["packages"]
    if name not in packages:
        raise create_unknown_name_error("package", name, packages)
    return Package(name, **packages[name])


def normalise_chip_name(name: str) -> str:
    """Return one key for all spellings of a chip: HG_U95Av2, HG-U95Av2 and hgu95av2cdf."""
    return re.sub(r"[\W_]", "", name.casefold()).removesuffix("cdf").removesuffix("v1")


def find_package_name(chip: str, content: str = "layout") -> str | None:
    """Return the Bioconductor package with the ``content`` of ``chip``, if one is known to exist.

    ``content`` is "layout" or "sequences".
    """
    stem = normalise_chip_name(chip)
    keys = (stem, f"pd{stem}") if content == "layout" else (f"{stem}probe",)
    names = [*read_package_catalogue()["packages"], *read_package_catalogue()["suggested_packages"]]
    chip_packages = (name for name in names if re.search(r"^pd\.|cdf$|probe$", name))
    return next((name for name in chip_packages if normalise_chip_name(name) in keys), None)


def detect_non_expression_purpose(chip: str) -> str:
    """Return the purpose of ``chip`` if its name shows that it is no expression chip, or ""."""
    genotyping = r"snp|^mapping\d|^cyto(scan|genetics)|^axiom|^oncoscan|^dmet|^mousediv"
    if re.search(genotyping, chip, re.IGNORECASE):
        return "genotyping (SNP)"
    tiling = r"til(e|ing)|^encode\d|_(p\d\d[fr]?|m[fr]?|promp[fr])_v\d"
    return "tiling" if re.search(tiling, chip, re.IGNORECASE) else ""


def list_chip_names() -> list[str]:
    return list(read_package_catalogue()["chips"])


def find_known_chip(name: str) -> KnownChip | None:
    for chip_name, entry in read_package_catalogue()["chips"].items():
        if normalise_chip_name(chip_name) == normalise_chip_name(name):
            return KnownChip(chip_name, **entry)
    return None
