// Carries the caller's floating-point mode (rounding, flush-to-zero, denormals-are-zero) to OpenMP's workers.
// The mode belongs to a thread, and a worker otherwise keeps the one that it was started in.
#pragma once

#include <cfenv>
#include <cstring>

namespace kernels::cpu {

// The control bits of MXCSR and the x87 unit on x86-64, and FPCR on aarch64.
class FloatMode {
 public:
  static FloatMode current() {
    FloatMode mode;
    fegetmode(&mode.bits_);
    mode.drop_exception_flags();
    return mode;
  }
  // The mode in which the plugin was loaded. A new thread inherits the mode of the one that starts it, so we
  // start workers in this one, and a mode that was set for one call does not live on in the host's pool.
  static FloatMode at_load();

  void apply() const { fesetmode(&bits_); }
  bool operator==(const FloatMode& other) const {
    return std::memcmp(&bits_, &other.bits_, sizeof bits_) == 0;
  }

 private:
  void drop_exception_flags() {
#ifdef __x86_64__
    bits_.__mxcsr &= ~0x3FU;
#endif
  }

  femode_t bits_{};
};

// Puts the calling thread in `mode`, and back in its own.
class FloatModeScope {
 public:
  explicit FloatModeScope(FloatMode mode) : own_(FloatMode::current()), differs_(mode != own_) {
    if (differs_) mode.apply();
  }
  ~FloatModeScope() {
    if (differs_) own_.apply();
  }
  FloatModeScope(const FloatModeScope&) = delete;
  FloatModeScope& operator=(const FloatModeScope&) = delete;

 private:
  FloatMode own_;
  bool differs_;
};

// Puts the workers of a team of `threads` in the caller's mode, and back in their own, around calls into a
// library that opens OpenMP regions of up to that size. It costs one empty region, or two if any mode is
// unusual. Scopes may not nest.
class TeamFloatModeScope {
 public:
  explicit TeamFloatModeScope(int threads);
  ~TeamFloatModeScope();
  TeamFloatModeScope(const TeamFloatModeScope&) = delete;
  TeamFloatModeScope& operator=(const TeamFloatModeScope&) = delete;

 private:
  int threads_;
  bool must_restore_ = false;
};

}  // namespace kernels::cpu
