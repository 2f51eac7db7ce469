// A forked process that reports in lines of text, and may crash or hang.
#pragma once

#include <sys/types.h>

#include <functional>
#include <optional>
#include <string>

namespace kernelctl {

class Child {
 public:
  // `body` runs in the child, and writes to the descriptor that it is given.
  explicit Child(const std::function<void(int descriptor)>& body);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child();

  // Nothing once the child has ended, or has been silent for that long.
  std::optional<std::string> read_line(int timeout_seconds);
  bool hung() const { return hung_; }
  // Stops the child if it still runs, and says how it ended: "Segmentation fault".
  std::string stop();

 private:
  pid_t process_ = -1;
  int descriptor_ = -1;
  std::string pending_;
  bool hung_ = false;
};

}  // namespace kernelctl
