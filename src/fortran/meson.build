# Hosking's estimators, wrapped by f2py as l21._hosking.
find_headers = 'import numpy, numpy.f2py; print(numpy.get_include()); print(numpy.f2py.get_include())'
headers = run_command(python, '-c', find_headers, check: true).stdout().strip().split('\n')

wrapper = custom_target(
  input: 'hosking.pyf',
  output: '_hoskingmodule.c',
  command: [python, '-m', 'numpy.f2py', '@INPUT@', '--quiet', '--build-dir', '@OUTDIR@'],
)
# NumPy's sources are compiled as they come: our warnings are not for them.
f2py = static_library(
  'f2py',
  wrapper,
  fs.copyfile(headers[1] / 'fortranobject.c'),
  c_args: ['-w', '-I' + headers[0], '-I' + headers[1]],
  dependencies: python.dependency(),
  pic: true,
)
estimators = static_library(
  'estimators',
  'rank_weights.f90',
  'sample_sums.f90',
  fortran_args: meson.get_compiler('fortran').get_supported_arguments('-ffp-contract=off'),
  pic: true,
)

# The routines call nothing in libgfortran, so that a wheel runs without it. Linking the bare objects as C keeps it so.
python.extension_module(
  '_hosking',
  objects: [f2py.extract_all_objects(recursive: false), estimators.extract_all_objects(recursive: false)],
  link_language: 'c',
  dependencies: meson.get_compiler('c').find_library('m', required: false),
  subdir: 'l21',
  install: true,
)
