"""The command line. Each command imports what it needs, so that --help is instant."""

import argparse
import io
import json
import sys
from collections.abc import Sequence
from pathlib import Path

from symplateau import __version__
from symplateau.errors import InputError, SymplateauError


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # its encoding may lack Greek letters
        sys.stdout.reconfigure(errors="backslashreplace")
    arguments = _parser().parse_args(argv)
    try:
        return arguments.run(arguments)
    except (SymplateauError, OSError) as error:
        print(f"symplateau: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("symplateau", description="Derive and verify the theory of plateaus.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="command")

    verify = commands.add_parser("verify", help="check every claim of the sources numerically")
    verify.add_argument("--json", action="store_true", help="print a JSON list in place of the table")
    verify.add_argument("--only", metavar="TEXT", help="check the claims whose name or topic contains TEXT")
    verify.set_defaults(run=_verify)

    derive = commands.add_parser("derive", help="regenerate derivations/ and symplateau/kernels/")
    derive.add_argument("--check", action="store_true", help="write nothing; fail on stale or orphaned files")
    derive.add_argument("--out", type=Path, metavar="DIR", help="their parent folder (default: the clone)")
    derive.set_defaults(run=_derive)

    figures = commands.add_parser("figures", help="redraw the paper's figures 2 to 11")
    figures.add_argument("--out", type=Path, metavar="DIR", required=True, help="the folder to write to")
    figures.set_defaults(run=_figures)
    return parser


def _verify(arguments: argparse.Namespace) -> int:
    from symplateau.claims import verify

    report = verify(only=arguments.only, progress=True)
    print(json.dumps(report.to_list(), indent=2) if arguments.json else report)
    return 0 if report.passed else 1


def _derive(arguments: argparse.Namespace) -> int:
    from symplateau.symbolic import generate

    root = arguments.out or _clone()
    files = generate.generated_files(progress=True)
    found = (generate.problems if arguments.check else generate.update)(root, files)
    for path, state in found.items():
        print(f"{state if arguments.check or state == 'orphaned' else 'wrote'}: {root / path}")
    if arguments.check and found:
        print("Run `symplateau derive` to update the files, and remove any orphan yourself.")
        return 1
    print(f"{len(files)} generated files are up to date.")
    return 0


def _clone() -> Path:
    """The clone that the package runs from or, for an installed copy, that the user stands in."""
    for root in (Path(__file__).parent.parent, Path.cwd()):
        if (root / "setup.cfg").is_file() and (root / "symplateau" / "kernels").is_dir():
            return root
    raise InputError("This is not a clone of symplateau. Give a folder with --out DIR.")


def _figures(arguments: argparse.Namespace) -> int:
    from symplateau.plots.paper import draw_figures

    for path in draw_figures(arguments.out):
        print(f"wrote: {path}")
    return 0
