#include "ops/attributes.hpp"

#include <algorithm>
#include <charconv>
#include <cstring>

namespace kernels::ops {
namespace {

const char* describe_kind(KernelsAttrKind kind) {
  switch (kind) {
    case KERNELS_ATTR_INT:
      return "an integer";
    case KERNELS_ATTR_INTS:
      return "a list of integers";
    case KERNELS_ATTR_FLOAT:
      return "a real number";
    case KERNELS_ATTR_BOOL:
      return "a bool";
    case KERNELS_ATTR_STRING:
      return "a string";
    case KERNELS_ATTR_FLOATS:
      return "a list of real numbers";
    default:
      return "a value of an unknown kind";
  }
}

[[noreturn]] void refuse_default(const KernelsAttrSpec& spec) {
  refuse("the default of ", spec.name, ", ", quote(spec.default_value), ", is not ",
         describe_kind(spec.kind));
}

template <class Number>
Number parse_number(const KernelsAttrSpec& spec, std::string_view text) {
  Number number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size()) refuse_default(spec);
  return number;
}

template <class Number>
std::vector<Number> parse_list(const KernelsAttrSpec& spec) {
  std::vector<Number> list;
  for (const std::string& word : split(spec.default_value, "[], "))
    list.push_back(parse_number<Number>(spec, word));
  return list;
}

// The schema's spelling of a string.
std::string choose(const KernelsAttrSpec& spec, std::string_view text) {
  if (spec.choices == nullptr) return std::string(text);
  for (std::string_view rest = spec.choices; !rest.empty();) {
    const std::string_view choice = rest.substr(0, rest.find('|'));
    if (!choice.empty() && equal_ignoring_case(choice, text)) return std::string(choice);
    rest.remove_prefix(std::min(rest.size(), choice.size() + 1));
  }
  const Names choices = split(spec.choices, "|");
  refuse("unknown ", spec.name, " ", quote(text), "; it must be one of ", join(choices), ".",
         suggestion(text, choices));
}

Attr convert(const KernelsAttrSpec& spec, const KernelsAttr& given) {
  const bool takes_reals = spec.kind == KERNELS_ATTR_FLOATS;
  if (given.kind == KERNELS_ATTR_INTS || given.kind == KERNELS_ATTR_FLOATS) {
    if (given.count > kLongestList) {
      refuse(spec.name, " has ", given.count, " entries; the limit is ", kLongestList);
    }
    if (given.count > 0 && given.ints == nullptr) refuse(spec.name, " is a null list");
    const std::span list(given.ints, given.count);
    if (takes_reals && given.kind == KERNELS_ATTR_FLOATS) return {spec.name, as_reals(list)};
    if (takes_reals) return {spec.name, std::vector<double>(list.begin(), list.end())};
    if (spec.kind == KERNELS_ATTR_INTS && spec.kind == given.kind)
      return {spec.name, Shape(list.begin(), list.end())};
  } else if (given.kind == KERNELS_ATTR_FLOAT && takes_reals) {
    return {spec.name, std::vector{given.real}};
  } else if (given.kind == KERNELS_ATTR_INT) {
    if (takes_reals) return {spec.name, std::vector{static_cast<double>(given.integer)}};
    if (spec.kind == KERNELS_ATTR_INT) return {spec.name, given.integer};
    if (spec.kind == KERNELS_ATTR_INTS) return {spec.name, Shape{given.integer}};
    if (spec.kind == KERNELS_ATTR_FLOAT) return {spec.name, static_cast<double>(given.integer)};
    if (spec.kind == KERNELS_ATTR_BOOL && (given.integer == 0 || given.integer == 1)) {
      return {spec.name, given.integer == 1};
    }
  } else if (given.kind == spec.kind) {
    if (spec.kind == KERNELS_ATTR_FLOAT) return {spec.name, given.real};
    if (spec.kind == KERNELS_ATTR_BOOL) return {spec.name, given.integer != 0};
    if (given.text == nullptr) refuse(spec.name, " is a null string");
    return {spec.name, choose(spec, given.text)};
  }
  refuse(spec.name, " must be ", describe_kind(spec.kind), ", not ", describe_kind(given.kind));
}

size_t index_in_schema(const Op& op, const char* name) {
  if (name == nullptr) refuse("an attribute has a null name");
  for (size_t i = 0; i < op.attrs.size(); ++i) {
    if (*name == *op.attrs[i].name && std::strcmp(name, op.attrs[i].name) == 0) return i;
  }
  Names known;
  for (const KernelsAttrSpec& spec : op.attrs) known.emplace_back(spec.name);
  refuse("unknown attribute ", quote(name), ".", suggestion(name, known),
         " It takes: ", known.empty() ? "none" : join(known));
}

}  // namespace

std::optional<Attr> parse_default(const KernelsAttrSpec& spec) {
  if (spec.default_value == nullptr) return std::nullopt;
  const std::string_view text = spec.default_value;
  switch (spec.kind) {
    case KERNELS_ATTR_INT: {
      Attr attr(spec.name, text == "auto" ? 0 : parse_number<int64_t>(spec, text));
      if (text == "auto") attr.kind = kAutomatic;
      return attr;
    }
    case KERNELS_ATTR_INTS:
      return Attr(spec.name, parse_list<int64_t>(spec));
    case KERNELS_ATTR_FLOATS:
      return Attr(spec.name, parse_list<double>(spec));
    case KERNELS_ATTR_FLOAT:
      return Attr(spec.name, parse_number<double>(spec, text));
    case KERNELS_ATTR_BOOL:
      if (text != "true" && text != "false") refuse_default(spec);
      return Attr(spec.name, text == "true");
    default:
      return Attr(spec.name, choose(spec, text));
  }
}

void bind_attrs(Call& call, std::span<const KernelsAttr> given) {
  const Op& op = *call.op;
  std::vector<const KernelsAttr*> matched(op.attrs.size());
  for (const KernelsAttr& attr : given) {
    const KernelsAttr*& match = matched[index_in_schema(op, attr.name)];
    if (match != nullptr) refuse("attribute ", attr.name, " is given twice");
    match = &attr;
  }
  call.attrs.reserve(op.attrs.size());
  for (size_t i = 0; i < op.attrs.size(); ++i) {
    const KernelsAttrSpec& spec = op.attrs[i];
    const std::optional<Attr>& fallback = op.defaults[i];
    if (matched[i] != nullptr) {
      call.attrs.push_back(convert(spec, *matched[i]));
    } else if (fallback) {
      call.attrs.push_back(*fallback);
    } else {
      refuse("attribute ", spec.name, " is required");
    }
    const bool scalar =
        matched[i] != nullptr ? matched[i]->kind == KERNELS_ATTR_INT : *spec.default_value != '[';
    if (scalar) call.scalars |= 1U << i;
  }
}

Attrs read_attrs(const Op& op, std::span<const KernelsAttr> given) {
  Attrs attrs;
  for (const KernelsAttr& attr : given) {
    const Attr converted = convert(op.attrs[index_in_schema(op, attr.name)], attr);
    attrs.push_back(attr.kind == KERNELS_ATTR_INT ? Attr(attr.name, attr.integer) : converted);
  }
  return attrs;
}

bool same_value(const Attr& a, const Attr& b) {
  return a.integer == b.integer && a.real == b.real && a.text == b.text && a.ints == b.ints;
}

}  // namespace kernels::ops
