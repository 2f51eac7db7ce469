#include "core/src/status.hpp"

#include <kernels/kernels.h>

#include <cstring>

#include "core/src/log.hpp"

namespace kernels::core {
namespace {

thread_local std::array<char, 4096> last_error;

KernelsStatus report(KernelsStatus status, std::string_view message) {
  last_error[message.copy(last_error.data(), last_error.size() - 1)] = '\0';
  log(KERNELS_LOG_DEBUG, message, "failed: ");
  return status;
}

}  // namespace

KernelsStatus report_current_exception() noexcept {
  try {
    throw;
  } catch (const Error& error) {
    return report(error.status(), error.what());
  } catch (const std::bad_alloc&) {
    return report(KERNELS_OUT_OF_MEMORY, "out of memory");
  } catch (const std::exception& error) {
    return report(KERNELS_FAILED, error.what());
  } catch (...) {
    return report(KERNELS_FAILED, "an exception of unknown type");
  }
}

KernelsStatus catch_from_plugin(KernelsMessage& why) noexcept {
  return plugin::guarded(&why, [] { throw; });
}

std::string text_of(const KernelsMessage& message) {
  return ops::escaped({message.text, strnlen(message.text, sizeof message.text)});
}

std::string reason_of(const KernelsMessage& why) {
  return why.text[0] == '\0' ? "no reason given" : text_of(why);
}

void throw_plugin_failure(KernelsStatus status, const KernelsMessage& why) {
  const bool known = status > KERNELS_OK && status <= KERNELS_FAILED;
  fail(known ? status : KERNELS_FAILED, reason_of(why));
}

}  // namespace kernels::core

const char* kernels_last_error() { return kernels::core::last_error.data(); }
