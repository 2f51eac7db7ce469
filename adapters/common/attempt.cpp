#include "adapters/common/attempt.hpp"

#include <utility>

namespace kernels::adapters {
namespace {

thread_local Attempt* current = nullptr;

}  // namespace

Attempt::Attempt() : outer_(std::exchange(current, this)) {}

Attempt::~Attempt() { current = outer_; }

void decline(std::string_view reason) {
  if (current == nullptr) throw Refused(std::string(reason));
  if (current->objection_ != nullptr) return;
  thread_local std::string text;
  current->objection_ = text.assign(reason).c_str();
}

bool is_declined() { return current != nullptr && current->objection() != nullptr; }

}  // namespace kernels::adapters
