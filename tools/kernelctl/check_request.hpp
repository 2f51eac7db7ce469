// What `kernelctl check` is asked to do, and its two halves.
#pragma once

#include "conformance/suite.hpp"

namespace kernelctl {

struct CheckRequest {
  std::string plugin_path;
  kernels::conformance::Selection selection;
  int timeout_seconds = 60;
  bool json = false;
  bool verbose = false;
};

// Supervises workers and prints the report. It loads no plugin itself. Returns the exit status: 0 if cases
// passed and none failed, 1 on a finding, and 2 if nothing could be checked.
int run_check(const CheckRequest& request);

// Loads the plugins and runs the cases that follow `tallies`, one for each suite. It writes one JSON object a
// line to `descriptor`, whose "event" is:
//   suites   what there is to run, and the plugins and backends that cannot run here
//   case     what is about to run, so that a crash or a hang can be pinned on it
//   verdict  how it went
//   error    why nothing can be run
//   done
void run_check_worker(const CheckRequest& request, std::vector<kernels::conformance::Tally> tallies,
                      int descriptor);

}  // namespace kernelctl
