// A Buffer is a checked view of a caller's NumPy array. It uses the buffer protocol, which is
// several times faster than DLPack.
#pragma once

#include <nanobind/nanobind.h>

#include <stdexcept>
#include <string>

#include "base/token_set.hpp"

namespace cfg {

class Buffer {
 public:
  // `name` identifies the array in error messages.
  Buffer(nanobind::handle array, const char* name) : name_(name) {
    if (PyObject_GetBuffer(array.ptr(), &buffer_, PyBUF_RECORDS_RO) != 0) {
      PyErr_Clear();
      throw nanobind::type_error(message("must be a NumPy array").c_str());
    }
  }
  Buffer(const Buffer&) = delete;
  ~Buffer() { PyBuffer_Release(&buffer_); }

  size_t item_size() const { return static_cast<size_t>(buffer_.itemsize); }
  size_t extent(int axis) const { return static_cast<size_t>(buffer_.shape[axis]); }

  // Throws unless the array has this many dimensions and each row is contiguous and aligned. There
  // may be gaps between rows.
  void require(int dimensions, bool writable) const {
    if (buffer_.ndim != dimensions)
      throw std::invalid_argument(message("must be " + std::to_string(dimensions) + "-D"));
    int last = dimensions - 1;
    bool aligned = reinterpret_cast<uintptr_t>(buffer_.buf) % std::max<size_t>(item_size(), 1) == 0;
    if (!aligned || (buffer_.shape[last] > 1 && buffer_.strides[last] != buffer_.itemsize))
      throw std::invalid_argument(message("must be contiguous and aligned"));
    if (writable && buffer_.readonly) throw std::invalid_argument(message("must be writable"));
  }

  void* row(size_t index) const {
    return static_cast<char*>(buffer_.buf) + static_cast<Py_ssize_t>(index) * buffer_.strides[0];
  }

  Bitmask words(size_t index, size_t needed) const {
    std::string_view format = buffer_.format ? buffer_.format : "B";
    if (buffer_.itemsize != 4 || (format != "i" && format != "l"))
      throw nanobind::type_error(message("must have dtype int32").c_str());
    size_t size = extent(buffer_.ndim - 1);
    if (size < needed)
      throw std::invalid_argument(message("has " + std::to_string(size) +
                                          " words, but the vocabulary needs " +
                                          std::to_string(needed)));
    return {static_cast<uint32_t*>(row(index)), size};
  }

 private:
  std::string message(const std::string& fault) const { return name_ + (" " + fault); }

  const char* name_;
  Py_buffer buffer_;
};

}  // namespace cfg
