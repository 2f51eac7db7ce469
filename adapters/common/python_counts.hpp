// Shows a counter to libkernels/_hosts.py.
#pragma once

#include "adapters/common/counter.hpp"
#include "adapters/common/timing.hpp"
#include "python/src/interpreter.hpp"

namespace kernels::adapters {

// A row has the op, the reason for handing calls back, their number, the backend of a whole network, and the
// seconds. The two texts may be null.
inline void append_row(nanobind::list& rows, const char* op, const char* backend, const char* reason,
                       const Counter::Total& total) {
  rows.append(nanobind::make_tuple(op, python::to_str(reason), total.calls.load(), python::to_str(backend),
                                   total.seconds.load()));
}

inline void append_counts(nanobind::list& rows, const char* op, const Counter& counter) {
  append_row(rows, op, nullptr, nullptr, counter.ran());
  counter.each_decline([&](const std::string& reason, const Counter::Total& total) {
    append_row(rows, op, nullptr, reason.c_str(), total);
  });
}

inline nanobind::tuple timeline_as_tuple() {
  const auto [start, end, winograd_saving] = timeline();
  return nanobind::make_tuple(start, end, winograd_saving);
}

}  // namespace kernels::adapters
