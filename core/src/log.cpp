#include "core/src/log.hpp"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <algorithm>
#include <cstdlib>

#include "core/src/locks.hpp"
#include "ops/text.hpp"

namespace kernels::core {
namespace {

static_assert(int{KERNELS_LOG_DEBUG} == spdlog::level::debug && int{KERNELS_LOG_ERROR} == spdlog::level::err);

void set_level(spdlog::logger& logger, std::string_view setting) {
  static constexpr std::array<std::pair<const char*, spdlog::level::level_enum>, 7> kLevels{
      {{"trace", spdlog::level::debug},
       {"debug", spdlog::level::debug},
       {"info", spdlog::level::info},
       {"warn", spdlog::level::warn},
       {"warning", spdlog::level::warn},
       {"error", spdlog::level::err},
       {"off", spdlog::level::off}}};
  const auto* found = std::find_if(kLevels.begin(), kLevels.end(), [&](const auto& level) {
    return ops::equal_ignoring_case(level.first, setting);
  });
  logger.set_level(found == kLevels.end() ? spdlog::level::warn : found->second);
  if (found == kLevels.end() && !setting.empty()) {
    logger.warn(
        ops::cat("KERNELS_LOG is ", ops::quote(setting), "; it must be debug, info, warning, error or off"));
  }
}

// Not in spdlog's registry, which belongs to the program, and never destroyed, so that it can log at exit.
spdlog::logger& logger() {
  static spdlog::logger* const instance = [] {
    auto made =
        std::make_unique<spdlog::logger>("kernels", std::make_shared<spdlog::sinks::stderr_sink_st>());
    const char* setting = std::getenv("KERNELS_LOG");
    set_level(*made, setting == nullptr ? "" : setting);
    return made.release();
  }();
  return *instance;
}

}  // namespace

bool logs(KernelsLogLevel level) {
  return logger().should_log(static_cast<spdlog::level::level_enum>(level));
}

void log(KernelsLogLevel level, std::string_view text, std::string_view prefix) noexcept {
  try {
    level = std::clamp<KernelsLogLevel>(level, KERNELS_LOG_DEBUG, KERNELS_LOG_ERROR);
    if (!logs(level)) return;
    const std::string line = ops::cat(prefix, ops::escaped(text));
    const std::lock_guard lock(locks().log);
    logger().log(static_cast<spdlog::level::level_enum>(level), spdlog::string_view_t(line));
  } catch (...) {  // NOLINT(bugprone-empty-catch): a line that cannot be logged must not fail the call
  }
}

}  // namespace kernels::core
