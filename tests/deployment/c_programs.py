"""Builds graphs, links them into one C program, and runs that on arrays."""

import platform
import subprocess

import numpy as np

import graphc
from graphc.deployment.header import c_name

IS_ARM = platform.machine().lower() in ("aarch64", "arm64")

# Each buffer ends at a page that cannot be touched or, in a second run, starts at one. Inputs are read-only.
GUARDED = """
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

static int at_end;

static void *guarded(size_t size, int is_input) {
    size_t page = sysconf(_SC_PAGESIZE), room = (size + page - 1) / page * page;
    char *start = (char *)mmap(0, room + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) + page;
    char *data = at_end ? start + room - size : start;
    mprotect(start, room, PROT_READ | PROT_WRITE);
    for (size_t i = 0; i < size; i++) data[i] = 0xff;
    if (is_input && size && (fread(data, 1, size, stdin) != size || mprotect(start, room, PROT_READ))) exit(3);
    return data;
}
"""


def _call(name, graph):
    nodes = [*graph.inputs, *graph.outputs]
    lines = [f"void *a{i} = guarded({n.type.nbytes}, {int(i < len(graph.inputs))});" for i, n in enumerate(nodes)]
    arguments = "".join(f"a{i}, " for i in range(len(nodes)))
    lines += [f"if ({name}_run({arguments}guarded({name.upper()}_WORKSPACE_BYTES, 0))) return 4;"]
    lines += [f"fwrite(a{i}, 1, {n.type.nbytes}, stdout);" for i, n in enumerate(nodes) if i >= len(graph.inputs)]
    return f'fputs("{name} ", stderr); {{ {" ".join(lines)} }}'


def run_built(folder, graphs, inputs, levels, *, arm=False, cpu=None, find=str):
    """The outputs of each graph, for its list in `inputs`. `find` gives the command for a program's name."""
    cross = arm and not IS_ARM
    compiler = [find("aarch64-linux-gnu-gcc"), "-static"] if cross else [find("cc")]
    command = [find("qemu-aarch64"), "./main"] if cross else ["./main"]
    names = [f"net{i}" for i in range(len(graphs))]
    for name, graph, level in zip(names, graphs, levels):
        graphc.build(graph, folder / name, level, target="aarch64-linux-gnu" if arm else None, cpu=cpu)
    includes = "".join(f'#include "{name}.h"\n' for name in names)
    calls = "\n".join(_call(c_name(name), graph) for name, graph in zip(names, graphs))
    main = f"int main(int count, char **words) {{ at_end = count > 1;\n{calls}\n}}\n"
    (folder / "main.c").write_text(GUARDED + includes + main)
    subprocess.run([*compiler, "main.c", *(f"{name}.o" for name in names), "-lm", "-o", "main"], cwd=folder, check=True)

    given = b"".join(x.tobytes() for arrays in inputs for x in arrays)
    runs = [subprocess.run(command + extra, input=given, cwd=folder, capture_output=True) for extra in ([], ["end"])]
    for run in runs:
        assert run.returncode == 0, f"exit status {run.returncode} in the last of: {run.stderr.decode()}"
    assert runs[0].stdout == runs[1].stdout
    stream, results = memoryview(runs[0].stdout), []
    for graph in graphs:
        results.append([])
        for node in graph.outputs:
            results[-1].append(np.frombuffer(stream[: node.type.nbytes], node.dtype).reshape(node.shape))
            stream = stream[node.type.nbytes :]
    return results
