"""The commands: how each differs from its verb, and what it prints."""

import shlex
import shutil
import sys
import textwrap
from dataclasses import replace
from functools import partial
from pathlib import Path

import affybench
from affybench.cli.key_value_options import split_items
from affybench.cli.parser import Arguments, Command, ExitStatus
from affybench.model.diagnostics import format_count
from affybench.model.errors import InputError
from affybench.options.benchmark import ExecutionOptions, ExpressOptions
from affybench.options.data import (
    DATASET,
    ArrayOptions,
    DataOptions,
    DesignOptions,
    SimulationOptions,
)
from affybench.options.declaration import OptionGroup, get_options
from affybench.options.results import CheckOptions, RankingOptions
lazy from affybench.api.expression_job import ExpressRequest, compute_expression
lazy from affybench.api.result_loading import load_results
lazy from affybench.api.verbs.analyses import LAD_PAGE, LAD_TABLE, QUALITY_PAGE
lazy from affybench.api.verbs.check import check_regressions
lazy from affybench.api.verbs.list_registry import KINDS
lazy from affybench.api.verbs.sweep import PAGE as SWEEP_PAGE
lazy from affybench.cli.benchmark_output import ignore_method_warnings, print_scores, print_sweep
lazy from affybench.data.simulator.dataset_writer import DATASET_FILE_NAME
lazy from affybench.formats.cel import prefetch
lazy from affybench.options.tables import TransformOptions
lazy from affybench.render.escaping import replace_control_characters
lazy from affybench.render.text.regression_report import (
    format_checked_scope,
    format_regression_text,
)
lazy from affybench.render.text.terminal import format_run_summary
lazy from affybench.results.storage import REPORT_FILE_NAME
lazy from affybench.runtime.paths import get_cache_directory

_DETAILS = {"details": "Print each data set's table below the verdict."}
# More would raise the peak memory of a run on 50 arrays.
_PREFETCH_BYTES = 64_000_000


def _create_group[Group: OptionGroup](group: type[Group], arguments: Arguments) -> Group:
    """Create ``group`` from those ``arguments`` that are its fields."""
    return group(**{name: arguments[name] for name in arguments.keys() & get_options(group)})


def _execute_benchmark(verb_name: str, arguments: Arguments) -> ExitStatus:
    """Execute ``run`` or ``score``. The verb is looked up late, because it is imported lazily."""
    details = arguments.pop("details", False)
    ignore_method_warnings()
    scores = getattr(affybench, verb_name)(**arguments)
    return print_scores(scores, Path(arguments["out"], REPORT_FILE_NAME), details=details)


def _execute_sweep(arguments: Arguments) -> ExitStatus:
    details, output_directory = arguments.pop("details", False), Path(arguments["out"])
    for stage in arguments.keys() & {"background", "normalise", "correct", "summary"}:
        arguments[stage] = split_items(arguments[stage])
    ignore_method_warnings()
    tables = affybench.sweep(**arguments)
    print_sweep(tables, output_directory)
    status = print_scores(tables["scores"], output_directory / SWEEP_PAGE, details=details)
    return ExitStatus.FAILURE if (tables["recipes"]["status"] == "failed").any() else status


def _execute_express(arguments: Arguments) -> None:
    """Bypass the verb, whose DataFrames would import pandas."""
    if bool(arguments.get("paths")) == ("dataset" in arguments):
        raise InputError("give either CEL files, directories or archives, or else --dataset.")
    paths = tuple(arguments.get("paths") or [arguments["dataset"]])
    options = _create_group(ExpressOptions, arguments)
    execution = _create_group(ExecutionOptions, arguments)
    if options.out is None and options.save_fit is None:
        raise InputError("give --out FILE for the matrix, such as --out matrix.csv.")
    data = DataOptions(
        arrays=paths,
        reading=_create_group(ArrayOptions, arguments),
        design=_create_group(DesignOptions, arguments),
        simulation=_create_group(SimulationOptions, arguments),
    )
    # Files are decompressed on an idle core while the libraries load.
    has_idle_core = execution.jobs != 1 and not execution.find_set_options("scheduler", "memory")
    with prefetch.prefetch_cel_files(map(Path, paths) if has_idle_core else [], _PREFETCH_BYTES):
        request = ExpressRequest(
            method=arguments["method"],
            extras=arguments.get("extras", {}),
            options=options,
            data=data,
            execution=execution,
        )
        expression, _ = compute_expression(request)
    row_count, column_count = expression.values.shape
    columns = format_count(column_count, expression.columns_are.removesuffix("s"))
    if options.out:
        print(f"{options.out}: {row_count:,} probe sets × {columns}, {options.scale}")
    if options.save_fit:
        print(f"{options.save_fit}: the fit to {columns}")


def _execute_qc(arguments: Arguments) -> None:
    print(affybench.qc(**arguments).attrs["summary"])
    print(f"\nPage: {shlex.quote(str(Path(arguments['out'], QUALITY_PAGE)))}")


def _execute_check(arguments: Arguments) -> ExitStatus:
    options, baseline = _create_group(CheckOptions, arguments), arguments["baseline"]
    report = check_regressions(arguments["results"], baseline, options)
    if options.update:
        print(f"Updated {baseline}. These results are gated on {format_checked_scope(report)}.")
    else:
        print(format_regression_text(report))
    return ExitStatus.SUCCESS if report.passed else ExitStatus.FAILURE


def _execute_verdict(arguments: Arguments) -> None:
    results = load_results(arguments["results"], _create_group(RankingOptions, arguments))
    print(format_run_summary(results, details="details" in arguments))


def _execute_table(arguments: Arguments) -> None:
    out = arguments.pop("out", None)
    affybench.table(*arguments.pop("results", ()), out=out or sys.stdout, **arguments)
    if out:
        print(f"Table: {out}")


def _execute_report(arguments: Arguments) -> None:
    print(f"Report: {affybench.report(*arguments.pop('results'), **arguments)}")


def _execute_figure(arguments: Arguments) -> None:
    if "figure" in arguments and "out" not in arguments:
        raise InputError("give --out FILE, a name that ends in .pdf, .svg or .png.")
    available = affybench.figure(*arguments.pop("results"), **arguments)
    if "figure" in arguments:
        print(f"Figure: {arguments['out']}")
        return
    for dataset, rows in available.groupby("dataset", sort=False):
        print(replace_control_characters(f"{dataset}:"))
        for id, title in zip(rows["figure"], rows["title"], strict=True):
            print(f"  {id:<23}{title}")


def _execute_list(arguments: Arguments) -> None:
    width = min(shutil.get_terminal_size((100, 24)).columns, 110)
    for kind in [arguments["what"]] if "what" in arguments else KINDS:
        table = affybench.list(kind)
        margin = table["name"].str.len().max() + 4
        print(kind.capitalize())
        for row in table.to_dict("records"):
            name, description = row.pop("name"), row.pop("description")
            details = "; ".join(f"{key}: {value}" for key, value in row.items() if value)
            lines = [
                line
                for text in (description, details)
                for line in textwrap.wrap(text, max(width - margin, 30))
            ]
            print(f"  {name}".ljust(margin) + ("\n" + " " * margin).join(lines))
        print()


def _execute_fetch(arguments: Arguments) -> None:
    names = [*arguments.get("names", ()), *arguments.get("dataset", ())]
    for name, row in affybench.fetch(names).iterrows():
        counts = {"array": row["arrays"], "probe set": row["probe_sets"]}
        sizes = ", ".join(format_count(count, noun) for noun, count in counts.items() if count)
        state = "ready" if row["probe_sets"] else "not yet usable,"
        print(f"{name}: {sizes}, {state} in {row.get('folder') or get_cache_directory()}")
        if row.get("sheet"):
            print(f"Its samples' annotation, whose columns --group takes: {row['sheet']}")


def _execute_export(arguments: Arguments) -> None:
    tables = affybench.export(**arguments)
    print(f"{arguments['out']}: {', '.join(f'{name}.csv' for name in tables)}")
    print("Keep the array names in your matrix; `affybench score` matches them back.")


def _execute_simulate(arguments: Arguments) -> None:
    sheet, output_directory = affybench.simulate(**arguments), arguments["out"]
    print(f"Wrote {len(sheet)} simulated arrays to {output_directory}. To score them:")
    print(
        f"  affybench run --dataset {shlex.quote(str(Path(output_directory, DATASET_FILE_NAME)))}"
    )


def _execute_lad(arguments: Arguments) -> None:
    if arguments.pop("kernel", False):
        arguments["density"] = "kernel"
    analysis, output_directory = affybench.lad(**arguments), Path(arguments["out"])
    first, second = map(replace_control_characters, analysis.treatments)
    print(f'Fitted {len(analysis.table):,} probe sets; log-ratios are "{second}" minus "{first}".')
    print(f"Wrote {output_directory / LAD_TABLE} and {output_directory / LAD_PAGE}.")


def _execute_prepare(arguments: Arguments) -> None:
    table = affybench.prepare(**arguments)
    removed, flagged, parameter = (table.attrs[key] for key in ("removed", "flagged", "parameter"))
    print(f"{len(table) + sum(removed.values()):>8,}  genes read")
    for reason, count in removed.items():
        print(f"{count:>8,}  removed: {reason}")
    transform = _create_group(TransformOptions, arguments).transform
    transform += "" if parameter is None else f" {parameter:.4g}"
    print(f"{len(table):>8,}  kept, on {table.shape[1]} arrays; transform {transform}")
    outliers = replace_control_characters(
        f"Arrays unlike all the others: {', '.join(flagged)} (kept)."
    )
    print(outliers if flagged else "No array is flagged.")
    print(
        f"Matrix: {arguments['out']}"
        if "out" in arguments
        else "Give --out FILE to write the matrix."
    )
    if "heatmap" in arguments:
        print(f"Heatmap: {arguments['heatmap']}")


def _execute_impute(arguments: Arguments) -> None:
    table = affybench.impute(**arguments)
    print(
        f"{arguments['out']}: {len(table):,} genes × {table.shape[1]} arrays "
        f"(entropy {table.attrs['entropy']:.3f}); "
        f"{table.attrs['filled']:,} gaps filled by {table.attrs['method']}"
    )


def _execute_two_colour(arguments: Arguments) -> None:
    table = affybench.two_colour(**arguments)
    print(
        f"{arguments['out']}: {len(table):,} spots; log2 {table.attrs['ratio']}; "
        f"normalised by {table.attrs['normalise']}; test {table.attrs['test']}"
    )


COMMANDS = {
    command.name: command
    for command in (
        Command(
            "run",
            partial(_execute_benchmark, "run"),
            defaults={"out": "results"},
            switches=_DETAILS,
        ),
        Command(
            "score",
            partial(_execute_benchmark, "score"),
            ["matrices"],
            defaults={"out": "results"},
            switches=_DETAILS,
        ),
        Command(
            "express",
            _execute_express,
            ["method", "paths"],
            optional=["paths"],
            overrides={"dataset": replace(DATASET, doc="A data set, in place of PATH.")},
        ),
        Command("qc", _execute_qc, ["paths"], defaults={"out": "qc"}),
        Command("check", _execute_check, ["results"]),
        Command(
            "verdict",
            _execute_verdict,
            ["results"],
            switches=_DETAILS,
            overrides=get_options(RankingOptions),
        ),
        Command("table", _execute_table, ["results"], optional=["results"]),
        Command("report", _execute_report, ["results"]),
        Command("figure", _execute_figure, ["results"]),
        Command("sweep", _execute_sweep, defaults={"out": "sweep"}, switches=_DETAILS),
        Command("list", _execute_list, ["what"]),
        Command(
            "fetch",
            _execute_fetch,
            ["names"],
            optional=["names"],
            overrides={"dataset": replace(DATASET, is_repeatable=True)},
        ),
        Command("export", _execute_export, required=["out"]),
        Command("simulate", _execute_simulate, ["dataset"]),
        Command(
            "lad",
            _execute_lad,
            ["paths"],
            required=["out"],
            switches={
                "kernel": "Estimate the residuals' density with a kernel, not by Hall and Sheather."
            },
            overrides={"density": None},
        ),
        Command("prepare", _execute_prepare, ["matrix"]),
        Command("impute", _execute_impute, ["matrix"], required=["out"]),
        Command("two_colour", _execute_two_colour, ["targets"], required=["out"]),
    )
}
