#include "report.hpp"

#include <algorithm>
#include <iostream>

namespace kernelctl {
namespace {

size_t characters(const std::string& utf8) {
  return static_cast<size_t>(
      std::count_if(utf8.begin(), utf8.end(), [](unsigned char c) { return (c & 0xc0U) != 0x80; }));
}

}  // namespace

std::string printable(std::string text) {
  for (char& letter : text) {
    if (std::iscntrl(static_cast<unsigned char>(letter)) != 0) letter = letter == '\n' ? ' ' : '?';
  }
  return text;
}

void Report::line(const std::string& text) { text_ += printable(text) + '\n'; }

void Report::table(const std::vector<Row>& rows) {
  if (rows.size() < 2) return;
  if (!text_.empty()) line("");
  std::vector<size_t> widths(rows[0].size());
  for (const Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], characters(row[i]));
  }
  for (const Row& row : rows) {
    std::string text;
    for (size_t i = 0; i < row.size(); ++i) {
      text.append(row[i]).append(widths[i] - characters(row[i]) + 2, ' ');
    }
    line(text.substr(0, text.find_last_not_of(' ') + 1));
  }
}

void Report::print(bool as_json) const {
  std::cout << (as_json ? json.dump(2, ' ', false, Json::error_handler_t::replace) + '\n' : text_);
}

std::string join(const Row& items, const std::string& separator) {
  std::string text;
  for (const std::string& item : items) text.append(&item == items.data() ? "" : separator).append(item);
  return text;
}

Row names_of(const std::vector<kernels::DType>& dtypes) {
  Row names(dtypes.size());
  std::transform(dtypes.begin(), dtypes.end(), names.begin(),
                 [](kernels::DType dtype) { return name_of(dtype); });
  return names;
}

}  // namespace kernelctl
