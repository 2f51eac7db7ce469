// Shows a counter to libkernels/_hosts.py.
#pragma once

#include "adapters/common/counter.hpp"
#include "python/src/interpreter.hpp"

namespace kernels::adapters {

// Rows of the op, the reason for handing calls back or None, and the number of calls.
inline void append_counts(nanobind::list& rows, const char* op, const Counter& counter) {
  rows.append(nanobind::make_tuple(op, nanobind::none(), counter.ran()));
  counter.each_decline([&](const std::string& reason, uint64_t calls) {
    rows.append(nanobind::make_tuple(op, python::to_str(reason.c_str()), calls));
  });
}

}  // namespace kernels::adapters
