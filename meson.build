project(
  'sparsemlp',
  'c',
  'cython',
  meson_version: '>=1.10',
  default_options: ['buildtype=release', 'optimization=2', 'c_std=c11'],
)

py = import('python').find_installation(pure: false)
cc = meson.get_compiler('c')
fs = import('fs')
generate_c_sources = files('tools/generate_c_sources.py')

# The wheel holds the Python files and the stubs, beside the compiled modules.
list_excluded_files = '''
import pathlib, sys
root = pathlib.Path(sys.argv[1], "src/sparsemlp")
for path in root.rglob("*"):
    if path.is_file() and path.suffix not in (".py", ".pyi", ".typed"):
        print(path.relative_to(root).as_posix())
'''
excluded_files = run_command(
  py, '-c', list_excluded_files, meson.project_source_root(),
  check: true,
)
install_subdir(
  'src/sparsemlp',
  install_dir: py.get_install_dir(),
  install_tag: 'python-runtime',
  exclude_files: excluded_files.stdout().splitlines(),
)
subdir('src/sparsemlp/_core')
