#include "check_child.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <system_error>
#include <utility>

namespace kernelctl {

Child::Child(const std::function<void(int descriptor)>& body) {
  std::array<int, 2> ends{};
  std::fflush(nullptr);
  if (pipe2(ends.data(), O_CLOEXEC) != 0) throw std::system_error(errno, std::generic_category(), "pipe");
  process_ = fork();
  if (process_ < 0) throw std::system_error(errno, std::generic_category(), "fork");
  if (process_ == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    close(ends[0]);
    dup2(STDERR_FILENO, STDOUT_FILENO);  // what a plugin prints must stay out of the report
    body(ends[1]);
    std::fflush(nullptr);
    _exit(0);
  }
  close(ends[1]);
  descriptor_ = ends[0];
}

Child::~Child() {
  if (process_ > 0) stop();
  close(descriptor_);
}

std::optional<std::string> Child::read_line(int timeout_seconds) {
  // Counted a second at a time, so that time spent suspended is not taken for a hang.
  int silent_seconds = 0;
  while (pending_.find('\n') == std::string::npos) {
    pollfd watched{descriptor_, POLLIN, 0};
    if (poll(&watched, 1, 1000) <= 0) {
      hung_ = ++silent_seconds >= timeout_seconds;
      if (hung_) return std::nullopt;
      continue;
    }
    std::array<char, 4096> chunk{};
    const ssize_t count = read(descriptor_, chunk.data(), chunk.size());
    if (count <= 0) return std::nullopt;
    pending_.append(chunk.data(), count);
  }
  std::string line = pending_.substr(0, pending_.find('\n'));
  pending_.erase(0, line.size() + 1);
  return line;
}

std::string Child::stop() {
  int status = 0;
  kill(process_, SIGKILL);
  waitpid(std::exchange(process_, -1), &status, 0);
  return WIFSIGNALED(status) ? strsignal(WTERMSIG(status))
                             : "exit status " + std::to_string(WEXITSTATUS(status));
}

}  // namespace kernelctl
