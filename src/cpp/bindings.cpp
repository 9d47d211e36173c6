// Each binding views its arrays, releases the GIL and calls one kernel. Python has checked the input.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "dispatch.hpp"

namespace py = pybind11;
using l21::Index;

namespace {

template <typename T>
using Array = py::array_t<T, py::array::c_style>;

}  // namespace

PYBIND11_MODULE(_native, module) {
}
