#include "platform/cpu_quota.hpp"

#include <algorithm>
#include <charconv>
#include <climits>
#include <cstdint>
#include <fstream>
#include <sstream>
#include <vector>

namespace kernels::cpu {
namespace {

using Words = std::vector<std::string>;

Words split(std::istream&& stream, char separator) {
  Words parts;
  for (std::string part; std::getline(stream, part, separator);) parts.push_back(part);
  return parts;
}

Words lines_of(const std::string& path) { return split(std::ifstream(path), '\n'); }

bool lists_cpu(const std::string& controllers) {
  return ("," + controllers + ",").find(",cpu,") != std::string::npos;
}

// mountinfo writes a space, tab, newline or backslash in a path as a backslash and three octal digits.
std::string unescape(std::string path) {
  for (size_t at = 0; (at = path.find('\\', at)) != std::string::npos && at + 4 <= path.size(); ++at) {
    int code = 0;
    std::from_chars(&path[at + 1], &path[at + 4], code, 8);
    path.replace(at, 4, 1, static_cast<char>(code));
  }
  return path;
}

// The process's group in the v2 hierarchy, or in the v1 hierarchy that has the CPU controller. The lines of
// /proc/self/cgroup are "number:controllers:path", and v2 names no controllers.
std::optional<std::string> own_group(const Words& memberships, bool v2) {
  for (const std::string& line : memberships) {
    const size_t first = line.find(':');
    const size_t second = line.find(':', first + 1);
    if (second == std::string::npos) continue;
    const std::string controllers = line.substr(first + 1, second - first - 1);
    if (v2 ? controllers.empty() : lists_cpu(controllers)) return line.substr(second + 1);
  }
  return std::nullopt;
}

// A group without a quota has "max" in v2, and -1 in v1.
std::optional<int> quota_of(const std::string& folder, bool v2) {
  int64_t quota = 0;
  int64_t period = 0;
  const auto read = [&](const char* name) {
    std::ifstream file(folder + name);
    file.imbue(std::locale::classic());
    return file;
  };
  if (v2) {
    read("/cpu.max") >> quota >> period;
  } else {
    read("/cpu.cfs_quota_us") >> quota;
    read("/cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return static_cast<int>(std::min<int64_t>((quota - 1) / period + 1, INT_MAX));
}

}  // namespace

std::optional<int> cpu_quota(const std::string& root) {
  const Words memberships = lines_of(root + "/proc/self/cgroup");
  std::optional<int> least;
  for (const std::string& mount : lines_of(root + "/proc/self/mountinfo")) {
    // "id parent device top-group mount-point options [tags...] - type source controllers"
    const Words fields = split(std::istringstream(mount), ' ');
    const auto dash = std::ranges::find(fields, "-");
    if (dash - fields.begin() < 6 || fields.end() - dash < 4) continue;
    const bool v2 = dash[1] == "cgroup2";
    if (!v2 && (dash[1] != "cgroup" || !lists_cpu(dash[3]))) continue;

    // A container often has only its own part of the hierarchy mounted.
    const std::string top = fields[3] == "/" ? "" : unescape(fields[3]);
    const std::optional<std::string> group = own_group(memberships, v2);
    if (!group || !(*group + "/").starts_with(top + "/")) continue;
    const std::string below_top = group->substr(top.size()) + "/";
    if (below_top.starts_with("/../")) continue;

    std::string folder = root + unescape(fields[4]);
    for (const std::string& name : split(std::istringstream(below_top), '/')) {
      folder += "/" + name;
      if (const auto cpus = quota_of(folder, v2)) least = std::min(*cpus, least.value_or(INT_MAX));
    }
  }
  return least;
}

}  // namespace kernels::cpu
