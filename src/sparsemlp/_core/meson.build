# One extension module for each of these .pyx files.
modules = [
  'belief_propagation',
  'features/interpolation',
  'features/knots',
  'kernels/dispatch',
  'matrix/categories',
  'matrix/columns',
  'matrix/design',
  'matrix/gram',
  'matrix/gram_blocks',
  'matrix/products',
  'matrix/rows',
  'matrix/storage',
  'matrix/submatrix',
  'matrix/two_valued',
  'network/curvature',
  'network/forward_backward',
  'network/loss',
  'network/pruning',
  'objectives/callback',
  'objectives/cox',
  'objectives/delayed_entry',
  'objectives/linear',
  'objectives/losses',
  'objectives/objective',
  'objectives/partial_likelihood',
  'optimize/bfgs',
  'optimize/driver',
  'optimize/lbfgs',
  'optimize/metric',
  'optimize/monitor',
  'optimize/newton',
  'optimize/penalty',
  'optimize/problem',
  'optimize/reduced',
  'optimize/scaled',
  'optimize/line_search',
  'proxnewton/blocks',
  'proxnewton/class_descent',
  'proxnewton/descent',
  'proxnewton/dual',
  'proxnewton/face',
  'proxnewton/newton',
  'proxnewton/quadratic',
  'proxnewton/screen',
  'proxnewton/multi_target',
  'proxnewton/steps',
  'runtime/blas',
  'runtime/interrupts',
  'runtime/reduction',
  'runtime/scratch',
  'runtime/thread_pool',
  'solvers/cg',
  'solvers/coordinate',
  'solvers/descent',
  'solvers/em',
  'solvers/eps_l1',
  'solvers/fista',
  'solvers/gauss_seidel',
  'solvers/grafting',
  'solvers/interior',
  'solvers/interior_point',
  'solvers/joint',
  'solvers/log_barrier',
  'solvers/log_norm',
  'solvers/orthant',
  'solvers/projection',
  'solvers/shooting',
  'solvers/smooth_l1',
  'solvers/smoothing',
  'solvers/split',
  'solvers/sqp',
  'solvers/subgradient',
  'training/backfitting',
]

cython = meson.get_compiler('cython')
checks = get_option('bounds_checks') ? 'True' : 'False'
cython_args = [
  '--shared=sparsemlp._core.cyutility',
  '-I', meson.project_source_root() / 'src',
  f'-Xboundscheck=@checks@,wraparound=False,initializedcheck=@checks@,cdivision=True',
  '-Xauto_pickle=False,embedsignature=True',
]

# Most of the generated C handles Python objects and runs once per call from Python. These
# arguments shorten its compilation. The macros must be equal in all modules.
common_args = [
  '-DCYTHON_FAST_THREAD_STATE=0',
  '-DCYTHON_UNPACK_METHODS=0',
  '-DCYTHON_USE_FREELISTS=0',
  '-DCYTHON_USE_PYLIST_INTERNALS=0',
  '-DCYTHON_USE_PYLONG_INTERNALS=0',
  '-DCYTHON_USE_UNICODE_INTERNALS=0',
]
scalar_args = []
if cc.get_id() == 'gcc'
  # Cython marks module initialization with this macro.
  common_args += '-DCYTHON_SMALL_CODE=__attribute__((cold,optimize("O0")))'
  # Jump threading is slow on long functions. Without it, GCC warns wrongly about the reference
  # count of a null memoryview.
  scalar_args += ['-fno-thread-jumps', '-Wno-stringop-overflow']
endif
extension = {
  'dependencies': cc.find_library('m', required: false),
  'install': true,
}

# Cython's memoryview support is compiled once here instead of into every module.
cyutility = custom_target(
  output: 'cyutility.c',
  command: [cython.cmd_array(), '-3', '--generate-shared=@OUTPUT@'],
)
py.extension_module(
  'cyutility',
  cyutility,
  c_args: common_args + scalar_args,
  subdir: 'sparsemlp/_core',
  kwargs: extension,
)

# These modules are built once per instruction set, and dispatch.pyx selects one at import.
simd_modules = ['kernels/simd', 'network/prediction', 'training/minibatch']
instruction_sets = {'baseline': []}
simd_args = []
if cc.get_argument_syntax() == 'gcc'
  # These let loops with selects vectorize. Unlike -ffast-math, they change no value.
  simd_args = [
    '-O3',
    '-fno-trapping-math',
    '-fno-math-errno',
    '-ffp-contract=fast',
    '-DCYTHON_INLINE=inline __attribute__((always_inline))',
  ]
  if host_machine.cpu_family() == 'x86_64'
    avx2 = ['-mavx2', '-mfma']
    avx512 = ['-mavx512f', '-mavx512dq', '-mavx512bw', '-mavx512vl', '-mprefer-vector-width=512']
    instruction_sets += {'avx2': avx2, 'avx512': avx2 + avx512}
  endif
endif
foreach module : simd_modules
  package = fs.parent('_core' / module)
  foreach instruction_set, instruction_args : instruction_sets
    name = fs.name(module) + '_' + instruction_set
    py.extension_module(
      name,
      module + '.pyx',
      cython_args: cython_args + ['--module-name', ('sparsemlp' / package / name).replace('/', '.')],
      c_args: common_args + simd_args + instruction_args,
      build_subdir: package,
      subdir: 'sparsemlp' / package,
      kwargs: extension,
    )
  endforeach
endforeach

pyx_files = []
c_names = []
foreach module : modules
  pyx_files += module + '.pyx'
  c_names += module.underscorify() + '.c'
endforeach
c_files = custom_target(
  'c_sources',
  input: pyx_files,
  output: c_names,
  depfile: 'c_sources.d',
  command: [
    py, generate_c_sources,
    '--sources', '@INPUT@',
    '--outputs', '@OUTPUT@',
    '--depfile', '@DEPFILE@',
    '--cython-args', '-3', cython_args,
  ],
)

foreach index : range(modules.length())
  package = fs.parent('_core' / modules[index])
  py.extension_module(
    fs.name(modules[index]),
    c_files[index],
    c_args: common_args + scalar_args,
    build_subdir: package,
    subdir: 'sparsemlp' / package,
    kwargs: extension,
  )
endforeach
