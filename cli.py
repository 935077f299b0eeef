"""The `graphc` command."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

import graphc
from graphc import api, lab
from graphc.errors import GraphcError
from graphc.files import replacing
from graphc.ir import abridged

__all__ = ["main"]

_BAD_INPUT = 2

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)

Source = Annotated[str, typer.Argument(metavar="SOURCE", help="model.gir, model.onnx or file.py:name")]
Inputs = Annotated[
    list[str] | None,
    typer.Option(
        "-i", "--input", metavar="INPUT", help="An input, as float32[8,3], x.npy or a number; in order, or as name=..."
    ),
]
Level = Annotated[int, typer.Option("-O", "--opt-level", help="The optimization level.")]
Passes = Annotated[str | None, typer.Option(help="A pipeline in place of the level's, as in fold,cse or O2,-fuse.")]
Backend = Annotated[str, typer.Option(help="llvm or interpreter.")]
Output = Annotated[Path | None, typer.Option("-o", "--output", help="Write to this file.")]


def _show_version(asked: bool) -> None:
    if asked:
        print(f"graphc {graphc.__version__}")
        raise typer.Exit


@app.callback()
def _graphc(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    """Compiles a small computation graph into one native call."""


@app.command()
def dump(
    source: Source,
    inputs: Inputs = None,
    stage: Annotated[lab.Stage, typer.Option(help="The stage to print.")] = lab.Stage.OPTIMIZED,
    after: Annotated[str | None, typer.Option(metavar="PASS", help="Stop after the last run of this pass.")] = None,
    level: Level = 2,
    passes: Passes = None,
    backend: Backend = "llvm",
    output: Output = None,
) -> None:
    """Print one stage of compilation, for reading."""
    if after is not None and stage is not lab.Stage.OPTIMIZED:
        raise GraphcError(f"--after shows a graph between passes, so it cannot go with --stage {stage}")
    if output and output.suffix.lower() in (".gir", ".onnx"):
        raise GraphcError(f"dump writes a listing to read; to save a graph, use: graphc opt {source} -o {output}")
    graph = lab.open_source(source, inputs or []).graph()
    if after is None:
        text = lab.listing(graph, stage, level, backend, passes)
    else:
        text = abridged(lab.graph_after(graph, after, level, passes))
    if output is None:
        print(text.rstrip("\n"))
    else:
        with replacing(output) as temporary:
            temporary.write_bytes(text.encode())


@app.command()
def opt(source: Source, inputs: Inputs = None, level: Level = 2, passes: Passes = None, output: Output = None) -> None:
    """Optimize a graph, and print it or save it as .gir or .onnx."""
    before = lab.open_source(source, inputs or []).graph()
    after = lab.optimize_for(output, before, level, passes)
    if output is None:
        print(after, end="")
    else:
        api.save(after, output)
        print(f"wrote {output}: {len(before.nodes)} nodes became {len(after.nodes)}", file=sys.stderr)


@app.command()
def run(
    source: Source,
    inputs: Inputs = None,
    level: Level = 2,
    passes: Passes = None,
    backend: Backend = "llvm",
    seed: Annotated[int, typer.Option(min=0, help="For the inputs that are filled with random values.")] = 0,
    json: Annotated[bool, typer.Option("--json", help="Print every value, as JSON.")] = False,
    output: Output = None,
) -> None:
    """Compile a graph, call it once, and print its results or save them as .npz or .npy."""
    results = lab.open_source(source, inputs or [], seed).run(level, backend, passes)
    if output is not None:
        lab.save_results(results, output)
    print(lab.results_as_json(results) if json else lab.describe_results(results, values=output is None), end="")


def main(arguments: Sequence[str] | None = None) -> None:
    try:
        app(arguments, prog_name="graphc")
    except GraphcError as error:
        print(f"graphc: error: {error}", file=sys.stderr)
        sys.exit(_BAD_INPUT)
    except MemoryError as error:
        print(f"graphc: error: out of memory. {error}", file=sys.stderr)
        sys.exit(_BAD_INPUT)
