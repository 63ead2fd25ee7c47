"""The types of the verbs' parameters. An alias keeps the names in it lazily imported."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

lazy import pandas as pd

lazy from affybench.model.chip import Arrays

type PathLike = str | Path
type Paths = PathLike | Iterable[PathLike]
type Names = str | Iterable[str]
type ArrayItem = PathLike | Arrays
type ArraySource = Paths | Arrays
type TableSource = PathLike | pd.DataFrame
type TableSources = TableSource | Iterable[TableSource] | Mapping[str, TableSource]
type NamedItems = tuple[tuple[str | None, Any], ...]
type Scales = str | Iterable[str] | Mapping[str, str]
type ByteSize = str | int
type MissingCode = str | float
type FigureWidth = str | float
# A results directory, or the DataFrame that ``run`` or ``score`` returned.
type ResultSource = PathLike | pd.DataFrame
type ResultSources = ResultSource | Iterable[ResultSource]
# A mapping, or texts of the form OLD=NEW.
type DisplayNames = Mapping[str, str] | Iterable[str]
