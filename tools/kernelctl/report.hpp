// What a query prints: the same facts as JSON, or as text in aligned tables.
#pragma once

#include <kernels/kernels.hpp>
#include <nlohmann/json.hpp>

namespace kernelctl {

using Json = nlohmann::ordered_json;
using Row = std::vector<std::string>;

class Report {
 public:
  Json json;

  void line(const std::string& text);
  // The first row is the heading. A blank line parts it from what came before.
  void table(const std::vector<Row>& rows);
  void print(bool as_json) const;

 private:
  std::string text_;
};

// File names and plugins' texts must not steer the terminal, so their control characters are replaced.
std::string printable(std::string text);
std::string join(const Row& items, const std::string& separator = ", ");
Row names_of(const std::vector<kernels::DType>& dtypes);

}  // namespace kernelctl
