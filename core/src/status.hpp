// Errors are exceptions inside the library, and statuses at its two borders: the C API and the plugins.
#pragma once

#include <kernels/plugin.hpp>

#include "ops/text.hpp"

namespace kernels::core {

using ops::cat;
using ops::fail;
using ops::quote;
using ops::refuse;

// Records the exception being handled as this thread's last error, which takes no memory, and logs it.
KernelsStatus report_current_exception() noexcept;

template <class Body>
[[gnu::always_inline]] inline KernelsStatus api(const Body& body) noexcept {
  try {
    body();
    return KERNELS_OK;
  } catch (...) {
    return report_current_exception();
  }
}

template <class T>
T& required(T* pointer, const char* name) {
  if (pointer == nullptr) [[unlikely]] {
    refuse(name, " is null");
  }
  return *pointer;
}

// Runs `body`, and puts the text that `context()` gives before the message of an Error from it.
template <class Context, class Body>
decltype(auto) in_context(const Context& context, const Body& body) {
  try {
    return body();
  } catch (const Error& error) {
    fail(error.status(), context(), ": ", error.what());
  }
}

std::string text_of(const KernelsMessage& message);
// The same, for a failure that may have come without a message.
std::string reason_of(const KernelsMessage& why);
[[noreturn]] void throw_plugin_failure(KernelsStatus status, const KernelsMessage& why);

// Gives the exception being handled the form that a plugin's failure should have had.
KernelsStatus catch_from_plugin(KernelsMessage& why) noexcept;

// Calls `function(&why)` in a plugin. What it throws is a failure like any other.
template <class Function>
[[gnu::always_inline]] inline KernelsStatus try_plugin(KernelsMessage& why, const Function& function) {
  why.text[0] = '\0';
  try {
    return function(&why);
  } catch (...) {
    return catch_from_plugin(why);
  }
}

template <class Function>
void call_plugin(const Function& function) {
  KernelsMessage why;
  const KernelsStatus status = try_plugin(why, function);
  if (status != KERNELS_OK) [[unlikely]] {
    throw_plugin_failure(status, why);
  }
}

// For a plugin's functions that have no way to fail, called where nothing may throw.
template <class Function>
void call_plugin_quietly(const Function& function) noexcept {
  KernelsMessage ignored;
  plugin::guarded(&ignored, function);
}

}  // namespace kernels::core
