// Describes a block of Paddle's IR to the adapter. It is compiled with glue.cpp.
#pragma once

#include <deque>
#include <unordered_map>

#include "glue_boxing.hpp"
#include "paddle/pir/include/core/block.h"
#include "paddle/pir/include/core/builtin_attribute.h"
#include "paddle/pir/include/core/builtin_type.h"
#include "paddle/pir/include/core/operation.h"
#include "program.hpp"

// The wheel has no header for these.
namespace paddle::framework {
class Scope;
phi::DenseTensor& GetVariableTensor(const Scope& scope, const std::string& name);
void SetVariable(Scope* scope, const phi::DenseTensor& tensor, const std::string& name);
}  // namespace paddle::framework

namespace kernels::paddle {

// Constants become values, and the ops that only pack or unpack a list of tensors disappear.
class ReadProgram : public Program {
 public:
  ReadProgram(pir::Block& block, const ::paddle::framework::Scope& scope) {
    for (pir::Operation& op : block) {
      if (op.name() == "builtin.parameter") {
        read_parameter(op, scope);
      } else if (!read_constant(op) && op.name() != "builtin.combine" && !unpacks(op)) {
        read_node(op);
      }
    }
  }

  static bool unpacks(pir::Operation& op) {
    return op.name() == "builtin.split" || op.name() == "builtin.slice";
  }

  static std::string name_of_parameter(pir::Operation& op) {
    return op.attribute<pir::StrAttribute>("parameter_name").AsString();
  }

  std::vector<pir::Operation*> ops;   // by node
  std::vector<pir::Value> originals;  // by value

 private:
  // Batch norm changes its statistics only in training.
  static bool is_barrier(pir::Operation& op) {
    if (op.name() == "pd_op.batch_norm_") return !op.attribute<pir::BoolAttribute>("is_test").data();
    return op.name().back() == '_' || op.num_regions() > 0 || op.name() == "builtin.set_parameter";
  }

  static Element element_of(pir::Type type) {
    const bool matches[] = {type.isa<pir::Float32Type>(), type.isa<pir::Float64Type>(),
                            type.isa<pir::Float16Type>(), type.isa<pir::BFloat16Type>(),
                            type.isa<pir::Int32Type>(),   type.isa<pir::Int64Type>()};
    const auto* match = std::find(std::begin(matches), std::end(matches), true);
    return match == std::end(matches) ? Element::other : Element(match - matches);
  }

  int index_of(pir::Value value) {
    if (!value || !value.type()) return -1;
    const auto [known, is_new] = indices_.try_emplace(value, values.size());
    if (!is_new) return known->second;
    originals.push_back(value);
    Value& added = values.emplace_back();
    if (const auto tensor = value.type().dyn_cast<pir::DenseTensorType>();
        tensor && tensor.dims().size() >= 0)
      added = {element_of(tensor.dtype()), common::vectorize(tensor.dims())};
    return known->second;
  }

  // A parameter is a constant unless an op may change it, itself or through a view.
  static bool may_change(pir::Value value, const pir::Block* block) {
    for (auto use = value.use_begin(); use != value.use_end(); ++use) {
      pir::Operation& user = *use->owner();
      const bool may_view = user.name() == "builtin.combine" ||
                            user.name().find("view") != std::string::npos ||
                            user.name() == "pd_op.share_data";
      if (is_barrier(user) || user.GetParent() != block || (may_view && may_change(user.result(0), block)))
        return true;
    }
    return false;
  }

  void read_parameter(pir::Operation& op, const ::paddle::framework::Scope& scope) {
    const int index = index_of(op.result(0));
    if (index < 0 || values[index].element == Element::other || may_change(op.result(0), op.GetParent()))
      return;
    const DenseTensor& tensor = GetVariableTensor(scope, name_of_parameter(op));
    if (tensor.initialized() && tensor.dtype() == kDataTypes[static_cast<size_t>(values[index].element)] &&
        common::vectorize(tensor.dims()) == values[index].shape)
      values[index].data = tensor.data();
  }

  // Takes a short list of numbers that the program itself spells out.
  bool read_constant(pir::Operation& op) {
    constexpr int64_t kLongest = 32;
    if ((op.name() != "pd_op.full" && op.name() != "pd_op.full_int_array") ||
        may_change(op.result(0), op.GetParent()))
      return false;
    const int index = index_of(op.result(0));
    Value& value = values[index];
    const Attribute given = read_attribute("value", op.attribute("value"));
    const int64_t count = common::product(common::make_ddim(value.shape));
    if (count < 0 || count > kLongest ||
        (given.ints.size() != 1 && given.ints.size() != static_cast<size_t>(count)))
      return false;
    const auto fill = [&](auto zero, const auto& numbers) {
      auto* elements = reinterpret_cast<decltype(zero)*>(constants_.emplace_back(count + 1).data());
      for (int64_t i = 0; i < count; ++i)
        elements[i] = static_cast<decltype(zero)>(numbers[i % numbers.size()]);
      value.data = elements;
    };
    if (value.element == Element::float32) fill(float{}, given.reals);
    if (value.element == Element::float64) fill(double{}, given.reals);
    if (value.element == Element::int32) fill(int32_t{}, given.ints);
    if (value.element == Element::int64) fill(int64_t{}, given.ints);
    return value.data != nullptr;
  }

  static Attribute read_attribute(const std::string& name, pir::Attribute given) {
    const auto integer = [&](Kind kind, int64_t number) {
      return Attribute{name, kind, {number}, {static_cast<double>(number)}};
    };
    const auto real = [&](double number) {
      return Attribute{name,
                       Kind::real,
                       {std::abs(number) < 0x1p63 ? static_cast<int64_t>(number)
                        : number > 0              ? INT64_MAX
                                                  : INT64_MIN},
                       {number}};
    };
    if (const auto it = given.dyn_cast<pir::BoolAttribute>()) return integer(Kind::flag, it.data());
    if (const auto it = given.dyn_cast<pir::Int32Attribute>()) return integer(Kind::integer, it.data());
    if (const auto it = given.dyn_cast<pir::Int64Attribute>()) return integer(Kind::integer, it.data());
    if (const auto it = given.dyn_cast<pir::FloatAttribute>()) return real(it.data());
    if (const auto it = given.dyn_cast<pir::DoubleAttribute>()) return real(it.data());
    if (const auto it = given.dyn_cast<pir::StrAttribute>()) return {name, Kind::text, {}, {}, it.AsString()};
    const auto array = given.dyn_cast<pir::ArrayAttribute>();
    Attribute list{name, array ? Kind::ints : Kind::dtype};
    for (size_t i = 0; array && i < array.size(); ++i) {
      const Attribute entry = read_attribute(name, array.at(i));
      if (entry.kind == Kind::real) list.kind = Kind::reals;
      list.ints.insert(list.ints.end(), entry.ints.begin(), entry.ints.end());
      list.reals.insert(list.reals.end(), entry.reals.begin(), entry.reals.end());
    }
    return list;
  }

  void add_operands(pir::Operation& op, Node& node) {
    for (const pir::Value source : op.operands_source()) {
      const bool is_list =
          source && source.defining_op() != nullptr && source.defining_op()->name() == "builtin.combine";
      std::vector<int>& operand = node.operands.emplace_back();
      for (const pir::Value value : is_list ? source.defining_op()->operands_source() : std::vector{source}) {
        if (const int index = index_of(value); index >= 0) operand.push_back(index);
      }
    }
  }

  void read_node(pir::Operation& op) {
    Node node{op.name().compare(0, 6, "pd_op.") == 0 ? op.name().substr(6) : op.name()};
    node.is_barrier = is_barrier(op);
    // An op with blocks of its own also reads what the ops in those do.
    op.Walk([&](pir::Operation* inner) { add_operands(*inner, node); });
    for (const pir::Value result : op.results()) {
      pir::Operation* user = result && result.HasOneUse() ? result.first_use().owner() : nullptr;
      if (user != nullptr && user->name() == "builtin.split") {
        for (const pir::Value part : user->results())
          node.outputs.push_back(part.use_empty() ? -1 : index_of(part));
        continue;
      }
      node.outputs.push_back(!result || result.use_empty() ? -1 : index_of(result));
      for (auto use = result.use_begin(); node.outputs.back() >= 0 && use != result.use_end(); ++use) {
        for (size_t i = 0; unpacks(*use->owner()) && i < use->owner()->num_results(); ++i) {
          node.outputs.push_back(index_of(use->owner()->result(i)));
          node.op = op.name();  // no op of ours has this name
        }
      }
    }
    for (const auto& [name, given] : op.attributes()) {
      if (Attribute read = read_attribute(name, given); read.kind != Kind::dtype)
        node.attributes.push_back(std::move(read));
    }
    nodes.push_back(std::move(node));
    ops.push_back(&op);
  }

  std::unordered_map<pir::Value, int> indices_;
  std::deque<std::vector<int64_t>> constants_;
};

}  // namespace kernels::paddle
