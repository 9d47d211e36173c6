"""The C++ kernels of src/cpp/bindings.cpp."""
