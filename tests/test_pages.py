import subprocess

import needs
from test_manual import blocks

import graphc.cli


def test_the_c_program_of_the_manual_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(compile(*blocks("deployment", "python"), "deployment", "exec"), names := {"__name__": "__main__"})
    (tmp_path / "main.c").write_text(*blocks("deployment", "c"))
    subprocess.run([needs.program("cc"), "main.c", "out/net.o", "-lm"], check=True)
    assert subprocess.check_output(["./a.out"], text=True) == "16 22\n"

    graphc.save(names["graph"], "model.gir")
    graphc.cli.app(["build", "model.gir", "-o", "again/net"], standalone_mode=False)
    assert (tmp_path / "again/net.h").read_text() == (tmp_path / "out/net.h").read_text()


def test_the_training_script_of_the_manual_learns_alone():
    exec(compile(*blocks("distributed", "python"), "distributed", "exec"), names := {"__name__": "__main__"})
    assert names["losses"][-1] < names["losses"][0] / 2
