import subprocess

import needs
from test_manual import blocks

import graphc.cli


def test_the_c_programs_of_the_manual_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names, results = {"__name__": "__main__"}, {"net": "16 22\n", "rows": "0.333333\n"}
    for name, python, c in zip(results, blocks("deployment", "python"), blocks("deployment", "c"), strict=True):
        exec(compile(python, "deployment", "exec"), names)
        (tmp_path / "main.c").write_text(c)
        subprocess.run([needs.program("cc"), "main.c", f"out/{name}.o", "-lm"], check=True)
        assert subprocess.check_output(["./a.out"], text=True) == results[name]

        graphc.save(names["graph"], "model.gir")
        graphc.cli.app(["build", "model.gir", "-o", f"again/{name}"], standalone_mode=False)
        assert (tmp_path / f"again/{name}.h").read_text() == (tmp_path / f"out/{name}.h").read_text()


def test_the_training_script_of_the_manual_learns_alone():
    exec(compile(*blocks("distributed", "python"), "distributed", "exec"), names := {"__name__": "__main__"})
    assert names["losses"][-1] < names["losses"][0] / 2
