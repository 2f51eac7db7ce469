// The commands that only ask: list, dtypes, describe, plugins, explain and bench.
#pragma once

#include <kernels/kernels.hpp>

namespace kernelctl {

// The command line. Empty strings were not given.
struct Query {
  std::string op;
  std::string part;  // of the names that `list` shows
  std::string backend;
  std::string layout;
  bool json = false;
  bool passes = false;
  bool kernels = false;
  // Of explain and bench.
  std::vector<std::string> arguments;
  std::string dtype = "float32";
  kernels::Options options;
  double seconds = 0.3;  // for which each kernel is timed

  kernels::Layout parsed_layout() const {
    return layout.empty() ? kernels::Layout::ALL_LAYOUT : kernels::parse_layout(layout);
  }
};

// Each prints its answer, or throws kernels::Error.
void list(const kernels::Runtime& runtime, const Query& query);
void dtypes(const kernels::Runtime& runtime, const Query& query);
void describe(const kernels::Runtime& runtime, const Query& query);
void plugins(const kernels::Runtime& runtime, const Query& query);
void explain(const kernels::Runtime& runtime, const Query& query);
void bench(const kernels::Runtime& runtime, const Query& query);

}  // namespace kernelctl
