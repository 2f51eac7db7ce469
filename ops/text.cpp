#include "ops/text.hpp"

#include <algorithm>
#include <charconv>
#include <numeric>
#include <optional>

namespace kernels::ops {
namespace {

constexpr size_t kLongestQuote = 300;

// ASCII only, so that the process's locale plays no part.
char lower(char c) { return c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c; }

// How far `typed` is from `name`, if it may be meant for it. A misspelling is nearer than an abbreviation
// ("kernel" for kernel_size), and that is nearer than a longer name ("avg_pool2d" for pool2d).
std::optional<std::pair<int, size_t>> remoteness(const std::string& typed, const std::string& name) {
  const size_t edits = edit_distance(typed, name);
  const size_t shorter = std::min(typed.size(), name.size());
  if (edits < shorter && edits <= std::max<size_t>(1, shorter / 4)) return {{0, edits}};
  if (typed.size() >= 3 && name.starts_with(typed)) return {{1, edits}};
  if (name.size() >= 5 && typed.find(name) != std::string::npos) return {{2, edits}};
  return std::nullopt;
}

}  // namespace

std::string lowered(std::string_view text) {
  std::string result(text);
  for (char& c : result) c = lower(c);
  return result;
}

void append(std::string& out, std::string_view text) { out += text; }
void append(std::string& out, DType dtype) { out += name_of(dtype); }

void append(std::string& out, std::span<const int64_t> list) {
  constexpr size_t kMostShown = size_t{2} * KERNELS_MAX_RANK;
  out += '[';
  for (size_t i = 0; i < std::min(list.size(), kMostShown); ++i) out += cat(i == 0 ? "" : ",", list[i]);
  out += list.size() > kMostShown ? ",...]" : "]";
}

void append(std::string& out, DTypeSet dtypes) {
  std::vector<std::string> names;
  for (const DType dtype : dtypes.list()) names.emplace_back(name_of(dtype));
  out += names.empty() ? "none" : join(names);
}

void append(std::string& out, DLDevice device) {
  const auto type = type_of(device);
  if (type == kDLCPU) {
    out += "the host";
  } else if (type == kDLCUDA || type == kDLOpenCL) {
    out += cat(type == kDLCUDA ? "CUDA" : "OpenCL", " device ", device.device_id);
  } else {
    out += cat("device ", device.device_id, " of DLPack type ", type);
  }
}

void append(std::string& out, double number) {
  std::array<char, 32> digits{};
  out.append(digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), number).ptr);
}

std::string escaped(std::string_view text) {
  constexpr std::string_view kHex = "0123456789abcdef";
  std::string out;
  for (const char c : text) {
    const auto code = static_cast<unsigned char>(c);
    if (code < 0x20 || code == 0x7f) {
      out += {'\\', 'x', kHex[code / 16], kHex[code % 16]};
    } else {
      out += c;
    }
  }
  return out;
}

std::string quote(std::string_view text) {
  size_t length = std::min(text.size(), kLongestQuote);
  while (length > 0 && length < text.size() && (text[length] & 0xc0) == 0x80) --length;  // keep UTF-8 whole
  return cat("\"", escaped(text.substr(0, length)), length < text.size() ? "...\"" : "\"");
}

std::string join(const std::vector<std::string>& items, std::string_view separator) {
  std::string out;
  for (const std::string& item : items) out.append(&item == items.data() ? "" : separator).append(item);
  return out;
}

std::vector<std::string> split(std::string_view text, std::string_view separators) {
  std::vector<std::string> words;
  while (!text.empty()) {
    const size_t length = std::min(text.find_first_of(separators), text.size());
    if (length > 0) words.emplace_back(text.substr(0, length));
    text.remove_prefix(std::min(length + 1, text.size()));
  }
  return words;
}

bool equal_ignoring_case(std::string_view a, std::string_view b) {
  return std::equal(a.begin(), a.end(), b.begin(), b.end(),
                    [](char x, char y) { return lower(x) == lower(y); });
}

size_t edit_distance(std::string_view a, std::string_view b) {
  // The distances from each prefix of `b` to a prefix of `a`, and to the two before it.
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  std::vector<size_t> last = row;
  std::vector<size_t> before_last = row;
  for (size_t i = 0; i < a.size(); ++i) {
    std::swap(before_last, last);
    std::swap(last, row);
    row[0] = i + 1;
    for (size_t j = 0; j < b.size(); ++j) {
      row[j + 1] = std::min({last[j] + (lower(a[i]) == lower(b[j]) ? 0 : 1), last[j + 1] + 1, row[j] + 1});
      if (i > 0 && j > 0 && lower(a[i]) == lower(b[j - 1]) && lower(a[i - 1]) == lower(b[j])) {
        row[j + 1] = std::min(row[j + 1], before_last[j - 1] + 1);
      }
    }
  }
  return row.back();
}

std::string suggestion(std::string_view typed, const std::vector<std::string>& known) {
  if (typed.size() > kLongestQuote) return {};
  std::optional<std::pair<int, size_t>> best;
  std::string found;
  for (const std::string& name : known) {
    const auto distance = remoteness(lowered(typed), lowered(name));
    if (distance && (!best || *distance < *best)) {
      best = distance;
      found = cat(" Did you mean ", quote(name), "?");
    }
  }
  return found;
}

}  // namespace kernels::ops
