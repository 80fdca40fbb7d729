"""Package the Slicer extension. This needs only Python: no Slicer, no build, and none of the project's dependencies."""

from __future__ import annotations

import argparse
import re
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
NAME = "SuperResolution"
SLICER_VERSIONS = ("5.10", "5.12")
_RESOURCE_SUFFIXES = (".safetensors", ".toml", ".html", ".ui", ".png")


def module_scripts(root: Path) -> list[str]:
    """Relative to the module's folder."""
    return _files(root / NAME, ["."], (".py",))


def library_scripts(root: Path) -> list[str]:
    return _files(root, [f"{NAME}Lib"], (".py",))


def resources(root: Path) -> list[str]:
    return _files(root, [f"{NAME}Lib", "Resources"], _RESOURCE_SUFFIXES)


def cmake_files(root: Path) -> dict[Path, str]:
    """What each CMakeLists.txt has to read for its lists to match the tree."""
    lists = {
        root / "CMakeLists.txt": {"SCRIPTS": library_scripts(root), "RESOURCES": resources(root)},
        root / NAME / "CMakeLists.txt": {"SCRIPTS": module_scripts(root)},
    }
    texts = {path: path.read_text(encoding="utf-8") for path in lists}
    for path, variables in lists.items():
        for variable, files in variables.items():
            listing = "".join(f"  {file}\n" for file in files)
            texts[path] = re.sub(rf"set\({variable}\n[^)]*\)", f"set({variable}\n{listing}  )", texts[path])
    return texts


def write_archive(
    root: Path, folder: Path, versions: list[str], macos_revision: int | None = None, url: str | None = None
) -> Path:
    """The zip for Extensions Manager > Install from file. Slicer uses the folders of its own version."""
    if not any(file.endswith(".safetensors") for file in resources(root)):
        raise SystemExit(f"error: {root / f'{NAME}Lib' / 'weights'} holds no weights, so MTVNet would not work")
    contents = {file: root / NAME / file for file in module_scripts(root)}
    contents |= {file: root / file for file in library_scripts(root) + resources(root)}
    description = (root / f"{NAME}.s4ext").read_text(encoding="utf-8")
    if url:
        description = re.sub(r"(?m)^(scmurl|homepage)\b.*", lambda match: f"{match[1]} {url}", description)

    release = re.findall(r'__version__ = "(.+)"', (root / f"{NAME}Lib" / "__init__.py").read_text(encoding="utf-8"))[0]
    description = re.sub(r"(?m)^scmrevision\b.*", f"scmrevision {release}", description)  # shown as the version
    platform = f"macos-{macos_revision}" if macos_revision else "linux-windows"
    archive = folder / f"{NAME}-{release}-Slicer-{'-'.join(versions)}-{platform}.zip"
    top = f"{NAME}-{release}"
    if macos_revision:
        top += f"/Slicer.app/Contents/Extensions-{macos_revision}/{NAME}"
    folder.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as zipped:
        for version in versions:
            share = f"{top}/share/Slicer-{version}"
            entry = zipfile.ZipInfo.from_file(root / f"{NAME}.s4ext", f"{share}/{NAME}.s4ext", strict_timestamps=False)
            zipped.writestr(entry, description)
            zipped.write(root / "LICENSE", f"{share}/{NAME}/LICENSE")
            for file, source in contents.items():
                zipped.write(source, f"{top}/lib/Slicer-{version}/qt-scripted-modules/{file}")
    return archive


def _files(base: Path, folders: list[str], suffixes: tuple[str, ...]) -> list[str]:
    found = (path for folder in folders for path in (base / folder).rglob("*") if path.suffix in suffixes)
    return sorted(path.relative_to(base).as_posix() for path in found if not path.name.startswith("."))


def _version(text: str) -> str:
    if not (match := re.fullmatch(r"(\d+\.\d+)(\.\d+)?", text)):
        raise argparse.ArgumentTypeError("give Slicer's version, such as 5.12")
    return match[1]


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    archive = commands.add_parser("archive", help="write the file for Extensions Manager > Install from file")
    archive.add_argument("-o", "--output", type=Path, default=ROOT / "dist", metavar="FOLDER", help="default: dist")
    archive.add_argument(
        "--slicer", type=_version, nargs="+", default=SLICER_VERSIONS, metavar="X.Y", help="default: 5.10 5.12"
    )
    archive.add_argument("--macos-revision", type=int, metavar="N", help="for macOS: slicer.app.revision")
    archive.add_argument("--url", help="the repository's public address, shown in the Extensions Manager")
    commands.add_parser("lists", help="rewrite the file lists of both CMakeLists.txt from the tree")
    arguments = parser.parse_args(argv)
    if arguments.command == "lists":
        for path, text in cmake_files(ROOT).items():
            path.write_text(text, encoding="utf-8", newline="\n")
    else:
        versions = list(dict.fromkeys(arguments.slicer))
        print(write_archive(ROOT, arguments.output, versions, arguments.macos_revision, arguments.url))


if __name__ == "__main__":
    main()
