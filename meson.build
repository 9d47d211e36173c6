project(
  'l21',
  'cpp',
  version: '0.1.0',
  meson_version: '>=1.3',
  default_options: ['buildtype=release', 'cpp_std=c++20'],
)

python = import('python').find_installation(pure: false)

# No fused multiply-adds unless the source asks for them, so that every CPU gives the same bits.
add_project_arguments('-ffp-contract=off', '-fno-math-errno', '-fno-trapping-math', '-fopenmp-simd', language: 'cpp')

python.extension_module(
  '_native',
  'src/cpp/bindings.cpp',
  dependencies: dependency('pybind11'),
  subdir: 'l21',
  install: true,
)

install_subdir('python/l21', install_dir: python.get_install_dir())
