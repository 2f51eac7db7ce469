// Which cases to check: one suite for each op as callers get it, and one for each kernel by name, so that
// kernels which a better candidate would shadow are run too.
#pragma once

#include <functional>
#include "conformance/checker.hpp"

namespace kernels::conformance {

struct Selection {
  std::string backend;  // empty: every one but the reference
  std::string plugin;   // by name; empty: any
  std::string ops = "*";
  std::string kernels;  // a pattern like `ops`; unless empty, only the suites of these kernels are run
  DType dtype = DType::any;
  uint64_t seed = 0;
  int64_t cases = 40;  // accepted ones, for each op and for each pass of each kernel
  Mode mode{};
  std::optional<int64_t> index{};  // replays this one case of each op and dtype
};

struct Tally {
  int64_t passed = 0;
  int64_t declined = 0;
  int64_t failed = 0;
  int64_t idle = 0;
  bool abandoned = false;

  void add(Outcome outcome) {
    ++(outcome == Outcome::passed     ? passed
       : outcome == Outcome::declined ? declined
       : outcome == Outcome::idle     ? idle
                                      : failed);
  }
  int64_t drawn() const { return passed + declined + failed + idle; }
};

struct Suite {
  std::string backend;
  std::string kernel;          // empty: whichever the runtime selects
  std::vector<CaseId> starts;  // the first case of each op and dtype; they take turns
  int64_t wanted = 0;
  bool replays = false;
  std::set<std::string> tested;  // the kernels under test; empty where a plugin's lowering is

  const std::string& name() const { return kernel.empty() ? starts.front().op : kernel; }
  // The case that follows those counted, or nothing if the suite is over.
  std::optional<CaseId> next(const Tally& tally) const;
};

// Throws kernels::Error if the selection names a backend that cannot run, or if there is no reference.
std::vector<Suite> plan_suites(const Runtime& runtime, const Selection& selection);

// Draws the case and checks it. A valid call that the op's own validation refuses is a failure.
// `announce` is told what is known of the call before each step that may run a plugin's code.
Verdict check(const Runtime& runtime, const Suite& suite, const CaseId& id,
              const std::function<void(const std::string& call)>& announce);

// The arguments of `kernelctl check` that run this case alone.
std::vector<std::string> replay_arguments(const Suite& suite, const CaseId& id);

}  // namespace kernels::conformance
