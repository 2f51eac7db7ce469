// The pass that puts our partitions into a predictor's program, and the custom op that runs one. It is
// compiled with glue.cpp.
#pragma once

#include <mutex>
#include <unordered_set>

#include "glue_program.hpp"
#include "paddle/phi/api/ext/op_meta_info.h"
#include "paddle/phi/backends/context_pool.h"
#include "paddle/pir/include/core/builder.h"
#include "paddle/pir/include/core/builtin_op.h"
#include "paddle/pir/include/pass/pass.h"
#include "paddle/pir/include/pass/pass_registry.h"
#ifdef PADDLE_WITH_DNNL
#include "paddle/phi/backends/onednn/onednn_context.h"

// Its header needs more of oneDNN than dnnl.hpp has.
namespace phi::funcs {
void TransDataLayoutFromOneDNN(DataLayout from, DataLayout to, const DenseTensor& in, DenseTensor* out,
                               Place place, bool always_copy);
}
#endif

// The wheel has no header for this.
namespace paddle::inference {
void RegisterAllCustomOperator(bool use_pir);
}

namespace kernels::paddle {

// The ops that Paddle moves to oneDNN leave their results in its layouts, and Paddle hands those to a custom
// op as they are.
inline DenseTensor in_row_major_order(const DenseTensor& tensor) {
  DenseTensor plain = tensor;
#ifdef PADDLE_WITH_DNNL
  if (tensor.layout() == DataLayout::ONEDNN && tensor.numel() > 0) {
    plain = {};
    phi::funcs::TransDataLayoutFromOneDNN(DataLayout::ONEDNN,
                                          phi::OneDNNContext::tls().get_cur_paddle_data_layout(), tensor,
                                          &plain, tensor.place(), false);
  }
#endif
  return plain;
}

inline void run_piece(::paddle::CustomOpKernelContext* kernel) try {
  std::vector<DenseTensor> tensors;
  for (const ::paddle::Tensor& input : *kernel->AllMutableInput())
    tensors.push_back(in_row_major_order(static_cast<const DenseTensor&>(*input.impl())));
  std::vector<Argument> inputs;
  for (const DenseTensor& tensor : tensors) inputs.push_back(Boxed(tensor));
  std::vector<void*> outputs;
  for (const ::paddle::Tensor& output : *kernel->AllMutableOutput()) {
    auto* tensor = static_cast<DenseTensor*>(output.impl().get());
    tensor->set_layout(DataLayout::NCHW);
    outputs.push_back(tensor);
  }
  const auto* context =
      static_cast<const phi::CPUContext*>(phi::DeviceContextPool::Instance().Get(phi::CPUPlace()));
  adapter.run_piece({reinterpret_cast<const void*>(kernel->AttrAt<int64_t>(0)), inputs.data(), outputs.data(),
                     context, allocate});
} catch (const std::runtime_error& error) {
  PADDLE_THROW(common::errors::InvalidArgument("%s", error.what()));
} catch (const std::bad_alloc&) {
  PADDLE_THROW(common::errors::ResourceExhausted("libkernels: out of memory"));
}

// A custom op has fixed numbers of inputs and outputs, so each pair of numbers gets an op of its own. Only a
// run tells the shapes.
inline pir::OpInfo op_for(size_t inputs, size_t outputs) {
  static std::mutex registering;
  const std::lock_guard lock(registering);
  pir::IrContext* context = pir::IrContext::Instance();
  const std::string name = "libkernels_" + std::to_string(inputs) + "_to_" + std::to_string(outputs);
  if (!context->GetRegisteredOpInfo("custom_op." + name)) {
    const auto names = [](const char* stem, size_t count) {
      std::vector<std::string> list;
      while (list.size() < count) list.push_back(stem + std::to_string(list.size()));
      return list;
    };
    ::paddle::OpMetaInfoBuilder(std::string(name), 0)
        .Inputs(names("x", inputs))
        .Outputs(names("out", outputs))
        .Attrs({"partition: int64_t", "outputs: int"})
        .SetKernelFn(run_piece)
        .SetInferShapeFn([](const auto&, const auto&, const std::vector<::paddle::any>& attrs) {
          return std::vector<std::vector<int64_t>>(::paddle::any_cast<int>(attrs[1]), {0});
        })
        .SetInferDtypeFn([](const auto&, const auto&, const std::vector<::paddle::any>& attrs) {
          return std::vector(::paddle::any_cast<int>(attrs[1]), DataType::FLOAT32);
        });
    ::paddle::inference::RegisterAllCustomOperator(true);
  }
  return context->GetRegisteredOpInfo("custom_op." + name);
}

class TakePartitions final : public pir::Pass {
 public:
  TakePartitions() : pir::Pass("libkernels_pass", 0) {}

  bool CanApplyOn(pir::Operation* op) const override {
    return op->name() == "builtin.module" && Has(kParamScopeAttr) &&
           (!Has(kPlaceAttr) || Get<phi::Place>(kPlaceAttr).GetType() == phi::AllocationType::CPU);
  }

  void Run(pir::Operation* module) override {
    pir::Block& block = module->region(0).front();
    auto& scope = Get<::paddle::framework::Scope>(kParamScopeAttr);
    const ReadProgram program(block, scope);
    const Division division = adapter.divide(program);
    if (division.pieces.empty()) return;
    std::vector<const Piece*> piece_of(program.nodes.size());
    for (const Piece& piece : division.pieces) {
      for (const int node : piece.nodes) piece_of[node] = &piece;
      keep_in(scope, piece.partition);
    }
    // Each op that stays goes to the end in its turn.
    std::vector<pir::Value> values = program.originals;
    std::unordered_set<pir::Operation*> moved;
    const auto append = [&](pir::Operation* op) {
      if (moved.insert(op).second) op->MoveTo(&block, block.end());
    };
    for (const int node : division.order) {
      if (const Piece* piece = piece_of[node]) {
        if (piece->nodes.front() == node) add_op(block, *piece, values);
      } else {
        append_with_lists(*program.ops[node], append);
      }
    }
    for (const Piece& piece : division.pieces) {
      for (const int output : piece.outputs)
        pir::Value(program.originals[output]).ReplaceAllUsesWith(values[output]);
    }
    erase_dead(block, program, piece_of, scope);
  }

 private:
  // A tensor among the predictor's variables owns the partition. A clone runs the pass again, on a program of
  // its own.
  static void keep_in(::paddle::framework::Scope& scope, const std::shared_ptr<const void>& partition) {
    struct Owner : phi::Allocation {
      explicit Owner(std::shared_ptr<const void> kept)
          : Allocation(const_cast<void*>(kept.get()), 1, phi::CPUPlace()), owned(std::move(kept)) {}
      std::shared_ptr<const void> owned;
    };
    const DenseTensor tensor(std::make_shared<Owner>(partition), {DataType::UINT8, phi::DDim{1}});
    SetVariable(&scope, tensor, "libkernels_" + std::to_string(reinterpret_cast<uintptr_t>(partition.get())));
  }

  static void add_op(pir::Block& block, const Piece& piece, std::vector<pir::Value>& values) {
    pir::IrContext* context = pir::IrContext::Instance();
    std::vector<pir::Value> inputs;
    std::vector<pir::Type> types;
    for (const int input : piece.inputs) inputs.push_back(values[input]);
    for (const int output : piece.outputs) types.push_back(values[output].type());
    const pir::AttributeMap attributes{
        {"partition", pir::Int64Attribute::get(context, reinterpret_cast<int64_t>(piece.partition.get()))},
        {"outputs", pir::Int32Attribute::get(context, static_cast<int32_t>(types.size()))}};
    pir::Operation* op =
        pir::Builder(context, &block).Build(inputs, attributes, types, op_for(inputs.size(), types.size()));
    for (size_t i = 0; i < types.size(); ++i) values[piece.outputs[i]] = op->result(i);
  }

  template <class Append>
  static void append_with_lists(pir::Operation& op, const Append& append) {
    op.Walk([&](pir::Operation* inner) {
      for (const pir::Value source : inner->operands_source()) {
        pir::Operation* list = source ? source.defining_op() : nullptr;
        if (list != nullptr && list->name() == "builtin.combine" && list->GetParent() == op.GetParent())
          append(list);
      }
    });
    append(&op);
    for (const pir::Value result : op.results()) {
      for (auto use = result.use_begin(); use != result.use_end(); ++use) {
        if (ReadProgram::unpacks(*use->owner()) && use->owner()->GetParent() == op.GetParent())
          append(use->owner());
      }
    }
  }

  // Removes the pieces' old ops, and frees the parameters that only those read.
  static void erase_dead(pir::Block& block, const ReadProgram& program,
                         const std::vector<const Piece*>& piece_of, const ::paddle::framework::Scope& scope) {
    std::unordered_set<pir::Operation*> replaced;
    for (size_t node = 0; node < piece_of.size(); ++node) {
      if (piece_of[node] != nullptr) replaced.insert(program.ops[node]);
    }
    std::vector<pir::Operation*> ops;
    for (pir::Operation& op : block) ops.push_back(&op);
    std::unordered_set<std::string> needed, unneeded;
    for (auto op = ops.rbegin(); op != ops.rend(); ++op) {
      const bool is_parameter = (*op)->name() == "builtin.parameter";
      const bool is_dead =
          (*op)->use_empty() && (is_parameter || replaced.count(*op) > 0 ||
                                 (*op)->name() == "builtin.combine" || ReadProgram::unpacks(**op));
      if (is_parameter) (is_dead ? unneeded : needed).insert(ReadProgram::name_of_parameter(**op));
      if (is_dead) (*op)->Erase();
    }
    for (const std::string& name : unneeded) {
      if (needed.count(name) == 0) GetVariableTensor(scope, name).clear();
    }
  }
};

}  // namespace kernels::paddle
