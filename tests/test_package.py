"""The wheel, as a user gets it."""

import os
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_the_demo_runs_from_the_wheel(tmp_path):
    clean = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    def run(*command):
        done = subprocess.run(command, cwd=tmp_path, env=clean, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.strip()

    run(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, ROOT)
    (wheel,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())
    sources = {path.relative_to(ROOT).as_posix() for path in (ROOT / "graphedit").rglob("*.py")}
    presets = {path.relative_to(ROOT).as_posix() for path in (ROOT / "graphedit").rglob("*.toml")}
    front = {path.relative_to(ROOT).as_posix() for path in ROOT.glob("graphedit/explore/front/*")}
    assert presets and front and names >= {"graphedit/py.typed", *sources, *presets, *front}
    assert all(name.startswith("graphedit") for name in names)

    home = tmp_path / "venv"
    venv.create(home)
    scripts = home / ("Scripts" if os.name == "nt" else "bin")
    python = scripts / ("python.exe" if os.name == "nt" else "python")
    run(
        sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", "--no-index", wheel
    )
    # The dependencies are borrowed. Python does not follow the .pth files of a borrowed folder,
    # so an editable install of the checkout stays out of sight.
    packages = run(python, "-c", "import sysconfig; print(sysconfig.get_path('purelib'))")
    borrowed = {sysconfig.get_path(kind) for kind in ("purelib", "platlib")}
    Path(packages, "borrowed.pth").write_text("\n".join(borrowed))

    imported = run(python, "-c", "import graphedit; print(graphedit.__file__)")
    assert Path(imported).resolve().is_relative_to(home.resolve())
    assert run(python, "-c", "import graphedit; print(graphedit.targets.qnn.name)") == "qnn"
    assert "Converted 6 of 8 MatMuls" in run(scripts / "graphedit", "demo")
    assert (tmp_path / "example.conv.onnx").exists()
