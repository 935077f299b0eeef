"""The `graphc` command."""

import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import redirect_stdout
from json import dumps
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer

import graphc
from graphc import api, deployment, lab, rewrite
from graphc.errors import GraphcError
from graphc.execution.schedules import with_schedules
from graphc.files import replacing
from graphc.ir import abridged
from graphc.lab.tuning import tune_source
from graphc.quantization.settings import Mode

__all__ = ["main"]

_CHECK_FAILED, _BAD_INPUT = 1, 2
_UsageError: Any = typer.BadParameter.__base__  # Typer does not export it
_SOURCES = "model.gir, model.onnx or file.py:name"

app = typer.Typer(
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Source = Annotated[str, typer.Argument(metavar="SOURCE", help=_SOURCES)]
Inputs = Annotated[
    list[str] | None,
    typer.Option(
        "-i",
        "--input",
        metavar="INPUT",
        help="An input, as float32[batch,3], x.npy or a number; in order, or as name=... Or several, as xs.npz.",
    ),
]
Dynamic = Annotated[
    list[str] | None,
    typer.Option(
        "--dynamic",
        metavar="AXES",
        help="Sizes to keep open, though -i gives them: true for all, or axes as in x:0=batch,1. false forbids any.",
    ),
]
Level = Annotated[int, typer.Option("-O", "--opt-level", metavar="LEVEL", help="The optimization level, from 0 to 3.")]
Passes = Annotated[
    str | None, typer.Option(metavar="PIPELINE", help="A pipeline in place of the level's, as in fold,cse or O2,-fuse.")
]
Backend = Annotated[str, typer.Option(metavar="NAME", help="llvm or interpreter.")]
Schedules = Annotated[Path | None, typer.Option(metavar="FILE", help="Use the schedules that tune has written.")]
Output = Annotated[Path | None, typer.Option("-o", "--output", metavar="FILE", help="Write to this file.")]
FaultFolder = Annotated[Path, typer.Option("-o", "--output", metavar="FOLDER", help="The folder for a fault.")]
Seed = Annotated[int, typer.Option(min=0, metavar="N", help="For the inputs that are filled with random values.")]
Json = Annotated[bool, typer.Option("--json", help="Print the same as JSON.")]


def _load_plugins(files: list[Path] | None) -> None:
    rewrite.load_installed_plugins()
    for file in files or []:
        rewrite.load_plugin(file)


Plugins = Annotated[
    list[Path] | None,
    typer.Option(
        "--plugin", metavar="FILE", callback=_load_plugins, help="A Python file of rules, passes, ops or back ends."
    ),
]


def _source(source: str, inputs: list[str] | None, dynamic: list[str] | None, seed: int = 0) -> lab.Source:
    return lab.open_source(source, inputs or [], seed, lab.parse_dynamic(dynamic or []))


def _show_version(asked: bool) -> None:
    if asked:
        print(f"graphc {graphc.__version__}")
        raise typer.Exit


@app.callback(invoke_without_command=True)
def _graphc(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    """Compiles a small computation graph into one native call."""
    if context.invoked_subcommand is None:
        print(context.get_help(), file=sys.stderr)
        raise typer.Exit(_BAD_INPUT)


def _command(function: Callable[..., Iterator[str] | None]) -> None:
    """Only what a command yields reaches standard output, whatever a source or a plug-in prints."""

    @functools.wraps(function)
    def command(**options: object) -> None:
        results = sys.stdout
        with redirect_stdout(sys.stderr):
            results.writelines(function(**options) or ())

    app.command()(command)


@_command
def dump(
    source: Source,
    inputs: Inputs = None,
    dynamic: Dynamic = None,
    stage: Annotated[lab.Stage, typer.Option(help="The stage to print.")] = lab.Stage.OPTIMIZED,
    after: Annotated[str | None, typer.Option(metavar="PASS", help="Stop after the last run of this pass.")] = None,
    level: Level = 2,
    passes: Passes = None,
    backend: Backend = "llvm",
    schedules: Schedules = None,
    output: Output = None,
    plugins: Plugins = None,
) -> Iterator[str]:
    """Print one stage of compilation, for reading."""
    if after is not None and stage is not lab.Stage.OPTIMIZED:
        raise GraphcError(f"--after shows a graph between passes, so it cannot go with --stage {stage}")
    if output and output.suffix.lower() in (".gir", ".onnx"):
        raise GraphcError(f"dump writes a listing to read; to save a graph, use: graphc opt {source} -o {output}")
    graph = _source(source, inputs, dynamic).graph()
    if after is None:
        text = lab.listing(graph, stage, level, with_schedules(backend, schedules), passes)
    else:
        text = abridged(lab.graph_after(graph, after, level, passes))
    if output is None:
        yield text.rstrip("\n") + "\n"
    else:
        with replacing(output) as temporary:
            temporary.write_bytes(text.encode())


@_command
def opt(
    source: Source,
    inputs: Inputs = None,
    dynamic: Dynamic = None,
    level: Level = 2,
    passes: Passes = None,
    stats: Annotated[bool, typer.Option("--stats", help="Print each pass's firings, nodes and time.")] = False,
    diff: Annotated[bool, typer.Option("--diff", help="Print what each pass changed.")] = False,
    why: Annotated[str | None, typer.Option(metavar="NODE", help="Print what fired or refused at a node.")] = None,
    json: Json = False,
    output: Output = None,
    plugins: Plugins = None,
) -> Iterator[str]:
    """Optimize a graph, and print or save it.

    -o takes a .gir or an .onnx file. --stats, --diff and --why print a report in the graph's place.
    """
    if json and (diff or why is not None or not stats):
        raise GraphcError("--json goes with --stats alone")
    before = _source(source, inputs, dynamic).graph()
    log = rewrite.Log() if stats or diff or why is not None else None
    after = lab.optimize_for(output, before, level, passes, log)
    if log and diff:
        yield lab.diff_of_passes(log)
    if log and why is not None:
        yield lab.why(before, log, why)
    if log and stats:
        yield (dumps(lab.statistics(log), indent=1) if json else lab.describe_statistics(log).rstrip()) + "\n"
    if output is not None:
        api.save(after, output)
        print(f"wrote {output}: {len(before.nodes)} nodes became {len(after.nodes)}", file=sys.stderr)
    elif log is None:
        yield str(after)


@_command
def quantize(
    source: Source,
    output: Annotated[Path, typer.Option("-o", "--output", metavar="FILE", help="small.onnx or small.gir")],
    inputs: Inputs = None,
    dynamic: Dynamic = None,
    mode: Annotated[
        Mode | None, typer.Option(help="int8 and int4 are weights alone. Default: static with --calibrate, else int8.")
    ] = None,
    calibrate: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Samples of the inputs, as .npz or .npy.")
    ] = None,
    keep: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="An op, a module's path or an ONNX node to leave as it is.")
    ] = None,
    block: Annotated[int, typer.Option(metavar="N", help="How many 4-bit weights share a scale.")] = 32,
    full_range: Annotated[
        bool, typer.Option("--full-range", help="Let integer products have weights beyond -64..64.")
    ] = False,
    seed: Seed = 0,
    json: Json = False,
    plugins: Plugins = None,
) -> Iterator[str]:
    """Store weights, and activations, as small integers.

    It prints the error of each output, and the layers that cause most of it.
    """
    if output.suffix.lower() not in (".gir", ".onnx"):
        raise GraphcError(f"cannot tell what to write to {output}: the name must end in .gir or .onnx")
    graph, report = lab.quantize_source(
        _source(source, inputs, dynamic, seed),
        mode,
        samples=calibrate,
        keep=keep or [],
        block=block,
        full_range=full_range,
    )
    api.save(graph, output)
    yield report.as_json() if json else str(report)
    print(f"wrote {output}", file=sys.stderr)


@_command
def run(
    source: Source,
    inputs: Inputs = None,
    dynamic: Dynamic = None,
    level: Level = 2,
    passes: Passes = None,
    backend: Backend = "llvm",
    schedules: Schedules = None,
    seed: Seed = 0,
    json: Annotated[bool, typer.Option("--json", help="Print every value, as JSON.")] = False,
    output: Output = None,
    plugins: Plugins = None,
) -> Iterator[str]:
    """Compile a graph, call it once, and print the results.

    -o saves them as .npz or .npy.
    """
    opened = _source(source, inputs, dynamic, seed)
    results = opened.run(level, with_schedules(backend, schedules), passes)
    if opened.sizes:
        print(f"ran with {lab.describe_sizes(opened.sizes)}", file=sys.stderr)
    if output is not None:
        lab.save_results(results, output)
    yield lab.results_as_json(results) if json else lab.describe_results(results, values=output is None)


@_command
def bench(
    source: Source,
    inputs: Inputs = None,
    dynamic: Dynamic = None,
    level: Level = 2,
    passes: Passes = None,
    backend: Backend = "llvm",
    schedules: Schedules = None,
    against: Annotated[
        str | None, typer.Option(metavar="OTHER", help="Time numpy, onnxruntime or a second pipeline too.")
    ] = None,
    json: Json = False,
    plugins: Plugins = None,
) -> Iterator[str]:
    """Time compiling, a call and each kernel."""
    benchmark = lab.bench(_source(source, inputs, dynamic), level, with_schedules(backend, schedules), passes, against)
    yield benchmark.as_json() if json else str(benchmark)


@_command
def tune(
    source: Source,
    output: Annotated[Path, typer.Option("-o", "--output", metavar="FILE", help="schedules.json")],
    inputs: Inputs = None,
    dynamic: Dynamic = None,
    seconds: Annotated[float, typer.Option(metavar="N", help="How long to search, at most.")] = 60,
    level: Level = 2,
    passes: Passes = None,
    schedules: Annotated[Path | None, typer.Option(metavar="FILE", help="Start from these schedules.")] = None,
    seed: Seed = 0,
    plugins: Plugins = None,
) -> Iterator[str]:
    """Search for faster schedules on this machine.

    Ctrl-C ends the search, and writes the best so far.
    """
    if not output.absolute().parent.is_dir() or output.is_dir():
        raise GraphcError(f"cannot write {output}: it must be a file in a folder that exists")
    if output.suffix.lower() != ".json":
        raise GraphcError(f"tune writes JSON, so give -o a name such as schedules.json, not {output}")
    opened = _source(source, inputs, dynamic, seed)
    for found, report in tune_source(opened, seconds, opt_level=level, passes=passes, schedules=schedules):
        found.save(output)
        yield report
        print(f"wrote {output}", file=sys.stderr)


@_command
def check(
    source: Source,
    inputs: Inputs = None,
    dynamic: Dynamic = None,
    level: Level = 2,
    passes: Passes = None,
    backend: Backend = "llvm",
    schedules: Schedules = None,
    seed: Seed = 0,
    timeout: Annotated[float, typer.Option(metavar="SECONDS", help="For a pass, or a compile and a call.")] = 15,
    json: Json = False,
    output: FaultFolder = Path("graphc-fault"),
    plugins: Plugins = None,
) -> Iterator[str]:
    """Compare the compiled graph with the original.

    It names the cause of a mismatch, shrinks it to a test, and exits with 1.
    """
    opened = _source(source, inputs, dynamic, seed)
    graph = opened.graph()
    arrays = opened.arrays(graph) if opened.has_values else None
    verdict = lab.check(
        graph,
        arrays,
        opt_level=level,
        passes=passes,
        backend=with_schedules(backend, schedules),
        seed=seed,
        timeout=timeout,
        sizes=opened.given_sizes(graph),
    )
    yield f"{verdict.as_json() if json else verdict}\n"
    if verdict.fault:
        print(f"wrote {verdict.fault.save(output)}", file=sys.stderr)
        raise typer.Exit(_CHECK_FAILED)


@_command
def diff(
    a: Annotated[str, typer.Argument(metavar="A", help=_SOURCES)],
    b: Annotated[str, typer.Argument(metavar="B", help=_SOURCES)],
    inputs: Inputs = None,
    dynamic: Dynamic = None,
    plugins: Plugins = None,
) -> Iterator[str]:
    """Print how the graph B differs in structure from the graph A."""
    if text := lab.diff(*(_source(source, inputs, dynamic).graph() for source in (a, b))):
        yield text
        raise typer.Exit(_CHECK_FAILED)


@_command
def view(
    source: Source,
    output: Annotated[Path, typer.Option("-o", "--output", metavar="FILE", help="graph.html or graph.dot")],
    inputs: Inputs = None,
    dynamic: Dynamic = None,
    level: Level = 2,
    passes: Passes = None,
    backend: Backend = "llvm",
    schedules: Schedules = None,
    plugins: Plugins = None,
) -> None:
    """Draw a graph, and what each pass makes of it.

    The page works offline.
    """
    graph = _source(source, inputs, dynamic).graph()
    lab.view(graph, level, with_schedules(backend, schedules), passes=passes, title=Path(source).name).save(output)
    print(f"wrote {output}", file=sys.stderr)


@_command
def passes(json: Json = False, plugins: Plugins = None) -> Iterator[str]:
    """List every pass and rule."""
    yield (dumps(lab.catalogue(), indent=1, default=repr) if json else lab.describe_catalogue().rstrip()) + "\n"


@_command
def ops(
    names: Annotated[list[str] | None, typer.Argument(metavar="[NAME]...", help="Only these.")] = None,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print the manual's page.")] = False,
    json: Json = False,
    plugins: Plugins = None,
) -> Iterator[str]:
    """List every op, with its operands, attributes and meaning."""
    entries = lab.op_reference(names or [])
    yield dumps(entries, indent=1) + "\n" if json else (lab.ops_page if markdown else lab.describe_ops)(entries)


@_command
def build(
    source: Source,
    output: Annotated[
        str, typer.Option("-o", "--output", metavar="NAME", help="out/net writes out/net.o and out/net.h.")
    ],
    inputs: Inputs = None,
    dynamic: Dynamic = None,
    level: Level = 2,
    passes: Passes = None,
    target: Annotated[str | None, typer.Option(metavar="TRIPLE", help="As in aarch64-linux-gnu.")] = None,
    cpu: Annotated[str | None, typer.Option(metavar="NAME", help="An LLVM CPU name, as in haswell.")] = None,
    schedules: Schedules = None,
    plugins: Plugins = None,
) -> None:
    """Write an object file, weights included, and its C header."""
    graph = _source(source, inputs, dynamic).graph()
    code, header = deployment.build(graph, output, level, passes=passes, target=target, cpu=cpu, schedules=schedules)
    print(f"wrote {code} and {header}", file=sys.stderr)


def main(arguments: Sequence[str] | None = None) -> None:
    try:
        sys.exit(app(arguments, prog_name="graphc", standalone_mode=False) or 0)
    except _UsageError as error:
        command = error.ctx.command_path if error.ctx else "graphc"
        _fail(f"{error.format_message().replace('Value error, ', '').rstrip('.')}; see {command} --help")
    except GraphcError as error:
        _fail(str(error))
    except MemoryError as error:
        _fail(f"out of memory. {error}")


def _fail(message: str) -> NoReturn:
    print(f"graphc: error: {message}", file=sys.stderr)
    sys.exit(_BAD_INPUT)
