#include "call.hpp"

#include <strings.h>

#include <algorithm>
#include <charconv>
#include <cstring>

#include "conformance/numbers.hpp"
#include "report.hpp"

namespace kernelctl {
namespace {

using kernels::Error;
using kernels::Shape;

std::string in_quotes(const std::string& text) {
  return Json(text).dump(-1, ' ', false, Json::error_handler_t::replace);
}

bool is_one_of(const std::string& text, std::initializer_list<const char*> words) {
  return std::ranges::any_of(words, [&](const char* word) { return strcasecmp(text.c_str(), word) == 0; });
}

// Reads "2", "2,2", "2x2", "2 X 2", "2 2", "[2, 2]", "(2,)" or "{2, 2}".
std::optional<Shape> parse_list(std::string_view text) {
  const auto skip = [&](std::string_view part) {
    const bool found = text.starts_with(part);
    if (found) text.remove_prefix(part.size());
    return found;
  };
  const auto skip_spaces = [&] { text.remove_prefix(std::min(text.find_first_not_of(' '), text.size())); };
  skip_spaces();
  const std::string_view closing = skip("[") ? "]" : skip("(") ? ")" : skip("{") ? "}" : "";
  text = text.substr(0, text.find_last_not_of(' ') + 1);
  if (!text.ends_with(closing)) return std::nullopt;
  text.remove_suffix(closing.size());

  Shape list;
  for (skip_spaces(); !text.empty(); skip_spaces()) {
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), list.emplace_back());
    if (error != std::errc()) return std::nullopt;
    text.remove_prefix(static_cast<size_t>(end - text.data()));
    const bool spaced = text.starts_with(' ');
    skip_spaces();
    const bool times = skip("x") || skip("X") || skip("*") || skip("\u00d7");
    if (times ? text.empty() : !(skip(",") || spaced || text.empty())) return std::nullopt;
  }
  return list;
}

// Text that is no value of the schema's kind goes on as it reads, so that the runtime says what is wrong with
// it.
kernels::Attr parse_attr(const KernelsSchema& schema, const std::string& name, const std::string& text) {
  const std::span specs(schema.attrs, schema.num_attrs);
  const auto spec = std::find_if(specs.begin(), specs.end(),
                                 [&](const KernelsAttrSpec& each) { return name == each.name; });
  if (spec != specs.end() && spec->kind == KERNELS_ATTR_STRING) return {name, text};
  if (is_one_of(text, {"true", "yes", "on"})) return {name, true};
  if (is_one_of(text, {"false", "no", "off"})) return {name, false};
  if (const std::optional<Shape> list = parse_list(text)) {
    if (list->size() == 1 && text.find_first_of("[({,") == std::string::npos) return {name, list->front()};
    return {name, *list};
  }
  std::vector<double> reals;
  for (size_t at = 0; (at = text.find_first_not_of("[](), ", at)) != std::string::npos;) {
    const auto [end, error] = std::from_chars(&text[at], text.data() + text.size(), reals.emplace_back());
    if (error != std::errc()) return {name, text};
    at = end - text.data();
  }
  if (reals.size() == 1) return {name, reals.front()};
  return reals.empty() ? kernels::Attr(name, text) : kernels::Attr(name, reals);
}

kernels::Tensor parse_tensor(const kernels::Runtime& runtime, const Query& query,
                             const KernelsTensorSpec& spec, std::string text, bool written_channels_last) {
  if (constexpr std::string_view kPrinted = "torch.Size(";
      text.starts_with(kPrinted) && text.ends_with(')')) {
    text = text.substr(kPrinted.size(), text.size() - kPrinted.size() - 1);
  }
  if (is_one_of(text, {"-", "none", "null"})) return {};
  const size_t bracket = text.find_first_of("[({");
  const bool typed = bracket != std::string::npos && bracket > text.find_first_not_of(' ');
  const std::optional<Shape> shape = parse_list(typed ? text.substr(bracket) : text);
  if (!shape) {
    throw Error(KERNELS_INVALID_ARGUMENT, std::string("cannot read ") + spec.name + " from " +
                                              in_quotes(text) +
                                              ": write a shape as 8,3,224,224 or float32[8,3,224,224]");
  }
  const std::string usual = (spec.flags & KERNELS_TENSOR_INDEX) != 0 ? "int32" : query.dtype;
  const bool reorder = (spec.flags & KERNELS_TENSOR_IMAGE) != 0 && !written_channels_last;
  return {nullptr, kernels::parse_dtype(typed ? text.substr(0, bracket) : usual), *shape,
          dense_strides(*shape, reorder ? query.parsed_layout() : kernels::Layout::NCHW),
          query.backend.empty() ? kernels::kHost : runtime.device(query.backend)};
}

}  // namespace

Call parse_call(const kernels::Runtime& runtime, const Query& query) {
  const KernelsSchema& schema = runtime.schema(query.op);
  const std::span specs(schema.inputs, schema.num_inputs);
  Call call;
  Row shapes(specs.size(), "-");
  size_t next = 0;
  for (const std::string& word : query.arguments) {
    if (word.starts_with("--")) {
      throw Error(KERNELS_INVALID_ARGUMENT,
                  "unknown option " + in_quotes(word) + "; attributes are written name=value");
    }
    const size_t equals = word.find('=');
    const std::string name = word.substr(0, equals);
    const auto input =
        std::find_if(specs.begin(), specs.end(), [&](const auto& spec) { return name == spec.name; });
    if (equals == std::string::npos) {
      if (next == shapes.size()) {
        throw Error(KERNELS_INVALID_ARGUMENT,
                    query.op + ": too many shapes; attributes are written name=value");
      }
      shapes[next++] = word;
    } else if (input != specs.end()) {
      shapes[static_cast<size_t>(input - specs.begin())] = word.substr(equals + 1);
    } else {
      call.attrs.push_back(parse_attr(schema, name, word.substr(equals + 1)));
      call.is_channels_last |= name == "data_format" && (word.ends_with('C') || word.ends_with('c'));
    }
  }
  for (size_t i = 0; i < specs.size(); ++i) {
    call.inputs.push_back(parse_tensor(runtime, query, specs[i], shapes[i], call.is_channels_last));
  }
  return call;
}

kernels::Tensor filled(const kernels::Runtime& runtime, const kernels::Tensor& like, DLDevice device) {
  using namespace kernels;
  if (!like) return {};
  const Layout layout = like.strides() == dense_strides(like.shape()) ? Layout::NCHW : Layout::NHWC;
  conformance::Array pattern(like.dtype(), {1021});
  if (conformance::is_floating(like.dtype())) {
    std::vector<double> numbers = pattern.numbers();
    for (size_t i = 0; i < numbers.size(); ++i) numbers[i] = 0.5 + static_cast<double>(i * 389 % 1021) / 1021;
    pattern = {like.dtype(), pattern.shape, numbers};
  }
  const Tensor host = runtime.empty(like.shape(), like.dtype(), kHost, layout);
  const size_t bytes = host.size() * size_of(host.dtype());
  for (size_t at = 0; at < bytes; at += pattern.bytes.size())
    std::memcpy(host.data<std::byte>() + at, pattern.bytes.data(),
                std::min(pattern.bytes.size(), bytes - at));
  return device.device_type == kDLCPU ? host : runtime.copy_to(host, device, layout);
}

}  // namespace kernelctl
