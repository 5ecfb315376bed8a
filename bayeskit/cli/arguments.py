"""The command-line arguments."""

from argparse import ArgumentParser, Namespace, RawDescriptionHelpFormatter
from collections.abc import Sequence

from bayeskit import __version__

_EXAMPLES = """examples:
  bayeskit compare models/engel.toml
  bayeskit compare data.csv "y ~ x" "y ~ x + z" --seed 1
  bayeskit fit data.csv "y ~ x + (1 | g)" --save fit.bk
  bayeskit predict fit.bk new.csv --format csv"""
_SOURCE_HELP = "a study (.toml), a CSV, TSV, Parquet or Excel file, or a shipped data set"


def parse_arguments(argv: Sequence[str] | None) -> Namespace:
    parser = ArgumentParser(
        prog="bayeskit",
        description="Fit Bayesian models to a table, compare them and predict with them.",
        epilog=_EXAMPLES,
        formatter_class=RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"bayeskit {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)

    def add_command(name: str, description: str) -> ArgumentParser:
        subparser = commands.add_parser(
            name, help=description, description=f"{description.capitalize()}."
        )
        subparser.add_argument(
            "--format", choices=["table", "json", "csv"], default="table", help="of the result"
        )
        add = subparser.add_argument_group("reading the data file").add_argument
        add("--encoding", help="such as cp1252 (default: detected)")
        add("--sheet", metavar="NAME", help="of a workbook (default: the one with the columns)")
        add("--decimal", choices=[".", ","], metavar="MARK", help=". or , (default: detected)")
        add(
            "--date-format",
            action="append",
            metavar="COLUMN=FORMAT",
            help='such as "day=%%d/%%m/%%Y" (default: detected)',
        )
        return subparser

    compare = add_command("compare", "rank models by cross-validation")
    _add_model_arguments(compare)
    compare.add_argument("--report", metavar="FILE", help="also write one HTML page")
    compare.add_argument("--cv", choices=["loo", "kfold", "logo", "lfo"], help="default: loo")
    compare.add_argument("-k", type=int, help="the number of folds for kfold (default: 10)")
    compare.add_argument("--group", metavar="COLUMN", help="the groups for logo or kfold")
    compare.add_argument("--time", metavar="COLUMN", help="the order of the rows for lfo")
    compare.add_argument("--jobs", type=int, metavar="N", help="the most processes to use")

    fit = add_command("fit", "fit one model and summarise it")
    _add_model_arguments(fit)
    fit.add_argument("--model", metavar="NAME", help="which of a study's models to fit")

    predict = add_command("predict", "predict new rows from a saved fit or comparison")
    predict.add_argument("saved", help="a file written with --save")
    predict.add_argument("data", help="a CSV, TSV, Parquet or Excel file")
    predict.add_argument("--mean", action="store_true", help="the expected value, without noise")
    predict.add_argument("--prob", type=float, default=0.9, help="of the interval (default: 0.9)")
    predict.add_argument("--model", metavar="NAME", help="one model of a comparison, not the stack")

    # argparse does not consume the formulas that follow an option.
    arguments, remaining = parser.parse_known_args(argv)
    if remaining and (arguments.command == "predict" or not all("~" in word for word in remaining)):
        commands.choices[arguments.command].error(f"unrecognized arguments: {' '.join(remaining)}")
    if remaining:
        arguments.formulas += remaining
    return arguments


def _add_model_arguments(command: ArgumentParser) -> None:
    add = command.add_argument
    add("source", help=_SOURCE_HELP)
    add("formulas", nargs="*", default=[], metavar="formula", help='such as "y ~ x", in quotes')
    add("--likelihood", help="such as student_t or \"Binomial(trials='n')\" (default: normal)")
    add("--weights", metavar="COLUMN", help="frequencies: a row of weight 3 is three rows")
    add("--sampling-weights", metavar="COLUMN", help="survey weights, on any scale")
    add("--kernel", help='fit a Gaussian process with a kernel such as "Matern(nu=2.5)"')
    add("--parameter", action="append", metavar="FORMULA", help='nonlinear, such as "top ~ state"')
    add("--prior", action="append", metavar="NAME=PRIOR", help='such as "x=Normal(0, 1)"')
    add(
        "--levels",
        action="append",
        metavar="COLUMN=LEVELS",
        help='the order of a column\'s levels, such as "grade=low,mid,high"',
    )
    add(
        "--missing", choices=["raise", "drop"], help="for rows with missing values (default: raise)"
    )
    add("--seed", type=int, help="the same seed gives the same result")
    add("--draws", type=int, help="for each chain")
    add("--solver", help="for a Gaussian process: auto (default), exact, inducing or vecchia")
    add("--save", metavar="FILE", help="also write the result, for predict and bayeskit.load")
