// How an adapter hands a call back to the host's own kernel. No exception is thrown, since one takes longer
// than a small call.
#pragma once

#include <stdexcept>
#include <string>
#include <string_view>

namespace kernels::adapters {

// One try at a call, on this thread. The first `decline` ends it, as a stream's first failure does: the code
// that follows still runs, but allocating, planning, running and scanning do nothing. That code must
// therefore not divide by, or loop up to, a value that it has just refused. No output that the host keeps may
// have been written before a decline.
class Attempt {
 public:
  Attempt();
  ~Attempt();
  Attempt(const Attempt&) = delete;
  Attempt& operator=(const Attempt&) = delete;

  // Why the call goes back to the host, or null. The text lasts until this thread's next decline.
  const char* objection() const { return objection_; }

 private:
  friend void decline(std::string_view reason);

  Attempt* outer_;
  const char* objection_ = nullptr;
};

// What `decline` throws outside an attempt, where there is no other kernel to go to.
class Refused : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

[[gnu::cold]] void decline(std::string_view reason);
bool is_declined();

// Returns the condition.
inline bool require(bool condition, const char* reason_to_decline) {
  if (!condition) decline(reason_to_decline);
  return condition;
}

}  // namespace kernels::adapters
