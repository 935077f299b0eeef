"""The `graphc` command."""

import sys
from collections.abc import Sequence
from json import dumps
from pathlib import Path
from typing import Annotated

import typer

import graphc
from graphc import api, deployment, lab, rewrite
from graphc.errors import GraphcError
from graphc.files import replacing
from graphc.ir import abridged

__all__ = ["main"]

_CHECK_FAILED, _BAD_INPUT = 1, 2
_SOURCES = "model.gir, model.onnx or file.py:name"

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)

Source = Annotated[str, typer.Argument(metavar="SOURCE", help=_SOURCES)]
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
Seed = Annotated[int, typer.Option(min=0, help="For the inputs that are filled with random values.")]
Json = Annotated[bool, typer.Option("--json", help="Print the figures as JSON.")]


def _load_plugins(files: list[Path] | None) -> None:
    rewrite.load_installed_plugins()
    for file in files or []:
        rewrite.load_plugin(file)


Plugins = Annotated[
    list[Path] | None,
    typer.Option("--plugin", callback=_load_plugins, help="A Python file of rules, passes, ops or back ends."),
]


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
    plugins: Plugins = None,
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
def opt(
    source: Source,
    inputs: Inputs = None,
    level: Level = 2,
    passes: Passes = None,
    stats: Annotated[bool, typer.Option("--stats", help="Print each pass's firings, nodes and time.")] = False,
    diff: Annotated[bool, typer.Option("--diff", help="Print what each pass changed.")] = False,
    why: Annotated[str | None, typer.Option(metavar="NODE", help="Print what fired or refused at a node.")] = None,
    json: Json = False,
    output: Output = None,
    plugins: Plugins = None,
) -> None:
    """Optimize a graph, and print it or a report, or save it as .gir or .onnx."""
    if json and (diff or why is not None or not stats):
        raise GraphcError("--json goes with --stats alone")
    before = lab.open_source(source, inputs or []).graph()
    log = rewrite.Log() if stats or diff or why is not None else None
    after = lab.optimize_for(output, before, level, passes, log)
    if log and diff:
        print(lab.diff_of_passes(log), end="")
    if log and why is not None:
        print(lab.why(before, log, why), end="")
    if log and stats:
        print(dumps(lab.statistics(log), indent=1) if json else lab.describe_statistics(log).rstrip())
    if output is not None:
        api.save(after, output)
        print(f"wrote {output}: {len(before.nodes)} nodes became {len(after.nodes)}", file=sys.stderr)
    elif log is None:
        print(after, end="")


@app.command()
def run(
    source: Source,
    inputs: Inputs = None,
    level: Level = 2,
    passes: Passes = None,
    backend: Backend = "llvm",
    seed: Seed = 0,
    json: Annotated[bool, typer.Option("--json", help="Print every value, as JSON.")] = False,
    output: Output = None,
    plugins: Plugins = None,
) -> None:
    """Compile a graph, call it once, and print its results or save them as .npz or .npy."""
    results = lab.open_source(source, inputs or [], seed).run(level, backend, passes)
    if output is not None:
        lab.save_results(results, output)
    print(lab.results_as_json(results) if json else lab.describe_results(results, values=output is None), end="")


@app.command()
def bench(
    source: Source,
    inputs: Inputs = None,
    level: Level = 2,
    passes: Passes = None,
    backend: Backend = "llvm",
    against: Annotated[lab.Peer | None, typer.Option(help="Time this engine too.")] = None,
    json: Json = False,
    plugins: Plugins = None,
) -> None:
    """Time compiling, a call and each kernel."""
    benchmark = lab.bench(lab.open_source(source, inputs or []), level, backend, passes, against)
    print(benchmark.as_json() if json else benchmark, end="")


@app.command()
def check(
    source: Source,
    inputs: Inputs = None,
    level: Level = 2,
    passes: Passes = None,
    backend: Backend = "llvm",
    seed: Seed = 0,
    timeout: Annotated[float, typer.Option(help="The seconds that a pass may take.")] = 60,
    json: Json = False,
    output: Annotated[Path, typer.Option("-o", "--output", help="The folder for a fault.")] = Path("graphc-fault"),
    plugins: Plugins = None,
) -> None:
    """Compare the compiled graph with the original; name the cause of a mismatch, and shrink it."""
    opened = lab.open_source(source, inputs or [], seed)
    graph = opened.graph()
    arrays = opened.arrays(graph) if opened.has_values else None
    verdict = lab.check(graph, arrays, opt_level=level, passes=passes, backend=backend, seed=seed, timeout=timeout)
    print(verdict.as_json() if json else verdict)
    if verdict.fault:
        print(f"wrote {verdict.fault.save(output)}", file=sys.stderr)
        raise typer.Exit(_CHECK_FAILED)


@app.command()
def diff(
    a: Annotated[str, typer.Argument(metavar="A", help=_SOURCES)],
    b: Annotated[str, typer.Argument(metavar="B", help=_SOURCES)],
    inputs: Inputs = None,
    plugins: Plugins = None,
) -> None:
    """Print how the graph B differs in structure from the graph A."""
    if text := lab.diff(*(lab.open_source(source, inputs or []).graph() for source in (a, b))):
        print(text, end="")
        raise typer.Exit(_CHECK_FAILED)


@app.command()
def view(
    source: Source,
    output: Annotated[Path, typer.Option("-o", "--output", help="graph.html or graph.dot")],
    inputs: Inputs = None,
    level: Level = 2,
    passes: Passes = None,
    backend: Backend = "llvm",
    plugins: Plugins = None,
) -> None:
    """Draw a graph and what each pass makes of it, as one page that works offline."""
    graph = lab.open_source(source, inputs or []).graph()
    lab.view(graph, level, backend, passes=passes, title=Path(source).name).save(output)
    print(f"wrote {output}", file=sys.stderr)


@app.command()
def passes(json: Json = False, plugins: Plugins = None) -> None:
    """List every pass and rule."""
    print(dumps(lab.catalogue(), indent=1, default=repr) if json else lab.describe_catalogue().rstrip())


@app.command()
def build(
    source: Source,
    output: Annotated[Path, typer.Option("-o", "--output", help="out/net writes out/net.o and out/net.h.")],
    inputs: Inputs = None,
    level: Level = 2,
    passes: Passes = None,
    target: Annotated[str | None, typer.Option(metavar="TRIPLE", help="As in aarch64-linux-gnu.")] = None,
    cpu: Annotated[str | None, typer.Option(metavar="NAME", help="An LLVM CPU name, as in haswell.")] = None,
    plugins: Plugins = None,
) -> None:
    """Write an object file, weights included, and its C header."""
    graph = lab.open_source(source, inputs or []).graph()
    code, header = deployment.build(graph, output, level, passes=passes, target=target, cpu=cpu)
    print(f"wrote {code} and {header}", file=sys.stderr)


def main(arguments: Sequence[str] | None = None) -> None:
    try:
        app(arguments, prog_name="graphc")
    except GraphcError as error:
        print(f"graphc: error: {error}", file=sys.stderr)
        sys.exit(_BAD_INPUT)
    except MemoryError as error:
        print(f"graphc: error: out of memory. {error}", file=sys.stderr)
        sys.exit(_BAD_INPUT)
