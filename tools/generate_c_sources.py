"""Translate the Cython modules to C, in one process.

Meson's own rule starts Cython once per module, and the start costs five times as much as the
translation. A C file is rewritten only if it is older than its source or a file that the source
depends on, so Ninja recompiles only the modules that an edit affects.
"""

import argparse
import gc
import sys
from pathlib import Path

from Cython.Build.Dependencies import DependencyTree
from Cython.Compiler.CmdLine import parse_command_line
from Cython.Compiler.Main import Context, compile_single


def translate_modules(
    sources: list[Path], outputs: list[Path], depfile: Path, cython_args: list[str]
) -> int:
    """Update each output that is out of date, write `depfile`, and return the error count."""
    # A change of arguments must outdate every output, so they are kept in a file.
    arguments_file = depfile.with_suffix(".args")
    write_if_changed(arguments_file, repr(cython_args))

    options, _ = parse_command_line([*cython_args, *map(str, sources)])
    tree = DependencyTree(Context.from_options(options))
    all_dependencies: set[Path] = set()
    error_count = 0

    for source, output in zip(sources, outputs, strict=True):
        dependencies = set(map(Path, tree.all_dependencies(str(source))))
        all_dependencies |= dependencies
        last_edit_time = max(path.stat().st_mtime_ns for path in {arguments_file, *dependencies})
        if output.exists() and output.stat().st_mtime_ns > last_edit_time:
            continue

        options.output_file = str(output)
        result = compile_single(str(source), options, full_module_name=None)
        if result.num_errors:
            # Cython leaves a stub, which would look up to date in the next build.
            output.unlink(missing_ok=True)
            error_count += result.num_errors

    prerequisites = " ".join(escape_path(path) for path in sorted(all_dependencies))
    depfile.write_text(f"{escape_path(outputs[0])}: {prerequisites}\n", encoding="utf-8")
    return error_count


def write_if_changed(path: Path, text: str) -> None:
    """Write `text` to `path`, keeping the modification time if the contents are equal."""
    if not path.exists() or path.read_text(encoding="utf-8") != text:
        path.write_text(text, encoding="utf-8")


def escape_path(path: Path) -> str:
    """Return `path` in the Makefile syntax of a dependency file."""
    return path.as_posix().replace("$", "$$").replace("#", r"\#").replace(" ", r"\ ")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sources", type=Path, nargs="+", required=True)
    parser.add_argument("--outputs", type=Path, nargs="+", required=True)
    parser.add_argument("--depfile", type=Path, required=True, help="dependency file for Ninja")
    parser.add_argument("--cython-args", nargs=argparse.REMAINDER, required=True)
    arguments = parser.parse_args()

    # Cython allocates many long-lived objects, which the default threshold rescans too often.
    gc.set_threshold(200_000)
    error_count = translate_modules(**vars(arguments))
    sys.exit(1 if error_count else 0)


if __name__ == "__main__":
    main()
