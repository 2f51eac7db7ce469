// The attributes of a node, where some integers among them are extents that only a run can tell.
#pragma once

#include <kernels/graph.h>

#include <algorithm>
#include <deque>
#include <span>
#include <string>

#include "arguments.hpp"

namespace kernels::python {

class LateAttrs {
 public:
  // Each of `extents` has an attribute's name, a place in its list, a value's number and one of its axes.
  LateAttrs(const KernelsCall& call, const nb::tuple& extents)
      : attrs_(call.attrs, call.attrs + call.num_attrs) {
    for (KernelsAttr& attr : attrs_) {
      attr.name = texts_.emplace_back(attr.name).c_str();
      if (attr.text != nullptr) attr.text = texts_.emplace_back(attr.text).c_str();
      lists_.emplace_back(attr.ints, attr.ints + attr.count);
    }
    for (const nb::handle extent : extents) {
      const std::string name = text_of(extent[0], "an attribute's name");
      const auto attr = std::ranges::find(attrs_, name, &KernelsAttr::name);
      if (attr == attrs_.end() || attr->kind == KERNELS_ATTR_FLOATS) refuse(name, " cannot hold an extent");
      places_.push_back({static_cast<size_t>(attr - attrs_.begin()), nb::cast<size_t>(extent[1]),
                         nb::cast<size_t>(extent[3])});
      measured_.push_back(nb::cast<KernelsValue>(extent[2]));
    }
    raw_ = {sizeof raw_, measured_.data(), measured_.size(), UINT32_MAX, compute, this};
  }
  LateAttrs(const LateAttrs&) = delete;
  LateAttrs& operator=(const LateAttrs&) = delete;

  const KernelsLateAttrs& for_graph() const { return raw_; }

 private:
  struct Place {
    size_t attr;
    size_t entry;
    size_t axis;
  };

  // It runs without the GIL.
  static const char* compute(void* context, const int64_t* const* extents, const KernelsAttr** result,
                             size_t* count) {
    const auto& self = *static_cast<const LateAttrs*>(context);
    thread_local std::vector<KernelsAttr> attrs;
    thread_local std::vector<std::vector<int64_t>> lists;
    std::tie(attrs, lists) = std::tie(self.attrs_, self.lists_);
    for (const auto& [attr, entry, axis] : self.places_)
      (attrs[attr].kind == KERNELS_ATTR_INTS ? lists[attr][entry] : attrs[attr].integer) = (*extents++)[axis];
    for (size_t i = 0; i < attrs.size(); ++i) attrs[i].ints = lists[i].data();
    std::tie(*result, *count) = std::pair(attrs.data(), attrs.size());
    return nullptr;
  }

  std::vector<KernelsAttr> attrs_;
  std::deque<std::string> texts_;
  std::vector<std::vector<int64_t>> lists_;
  std::vector<Place> places_;
  std::vector<KernelsValue> measured_;  // one for each place
  KernelsLateAttrs raw_{};
};

}  // namespace kernels::python
