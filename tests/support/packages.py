"""Tiny packages to require."""

import inspect
import zipfile


def write_wheel(folder, name, version, requires=(), code="", editable="", files=None):
    """With a console script of the package's name, which prints where it runs."""
    folder.mkdir(parents=True, exist_ok=True)
    info = f"{name}-{version}.dist-info"
    metadata = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    metadata += [f"Provides-Extra: {extra}" for extra in ("more", "tpu", "cuda12")]
    module = f"import sys\nVERSION = {version!r}\n{code}\ndef main():\n    print(VERSION, sys.prefix)\n"
    contents = {f"{name}/__init__.py": module, **files} if files else {f"{name}.py": module}
    files = {
        **({f"{name}.pth": editable} if editable else contents),
        f"{info}/METADATA": "\n".join([*metadata, *(f"Requires-Dist: {line}" for line in requires)]) + "\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": f"[console_scripts]\n{name} = {name}:main\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    path = folder / f"{name}-{version}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        for member, text in files.items():
            wheel.writestr(zipfile.ZipInfo(member), text)
    return path


def write_project(folder, name, requires=(), on_build="pass"):
    """A source tree that builds itself, with no backend to download."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{name}.py").write_text("def main():\n    print(__file__)\n")
    (folder / "pyproject.toml").write_text(
        f'[project]\nname = "{name}"\nversion = "1.0"\ndependencies = {list(requires)!r}\n'
        '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    )
    (folder / "backend.py").write_text(
        f"import os, pathlib, time, zipfile\n{inspect.getsource(write_wheel)}\n"
        f"def build_wheel(out, *_, editable='', **__):\n    {on_build}\n    open('{name}.py').close()\n"
        f"    return write_wheel(pathlib.Path(out), '{name}', '1.0', {list(requires)!r}, editable=editable).name\n"
        "def build_editable(out, *_, **__):\n    return build_wheel(out, editable=os.getcwd())\n"
    )
