#include <numbers>

#include "reference/passes.hpp"
#include "reference/tensors.hpp"
#include "reference/windows.hpp"

namespace kernels::reference {
namespace {

// One product of out[b, co, link.out] += filter[co, c, link.tap] * input[b, ci, link.in].
struct Term {
  int64_t b;
  int64_t co;
  int64_t c;
  int64_t ci;
  Link link;
};

// The three passes sum the same terms, each into another of the three tensors.
template <class Visit>
void for_each_term(const Run& run, const Visit& visit) {
  const plugin::Convolution convolution(run.problem());
  const Links links(convolution);
  for (int64_t b = 0; b < convolution.batch; ++b) {
    for (int64_t co = 0; co < convolution.out_channels; ++co) {
      const int64_t group = co / convolution.group_out();
      const int64_t group_in = convolution.group_in();
      for (int64_t c = 0; c < group_in; ++c) {
        links.for_each([&](Link link) { visit(Term{b, co, c, group * group_in + c, link}); });
      }
    }
  }
}

double activate(const plugin::PostOps& post_ops, double x) {
  using plugin::Activation;
  const auto sigmoid = [](double z) { return 1 / (1 + std::exp(-z)); };
  const auto relu6 = [](double z) { return z < 0 ? 0 : z > 6 ? 6 : z; };
  switch (post_ops.activation) {
    case Activation::relu:
      return x < 0 ? 0 : x;
    case Activation::relu6:
      return relu6(x);
    case Activation::sigmoid:
      return sigmoid(x);
    case Activation::tanh:
      return std::tanh(x);
    case Activation::leaky_relu:
      return x < 0 ? post_ops.alpha * x : x;
    case Activation::swish:
      return x * sigmoid(x);
    case Activation::hardswish:
      return x * (relu6(x + 3) / 6);
    case Activation::gelu:
      return x * (std::erfc(-x / std::numbers::sqrt2) / 2);
    default:
      return x;
  }
}

// Writes the sums of a pass, after all that a fused one does to them.
void finish(const Run& run, Result& out) {
  const plugin::PostOps post_ops(run.problem());
  const Values bias = run.problem().has_input(2) ? read(input(run, 2)) : Values();
  const Values residual = post_ops.has_residual ? read(input(run, 3)) : Values();
  for_each_element(out, [&](int64_t b, int64_t c, int64_t i) {
    if (!bias.items.empty()) out(b, c, i) += bias.items[c];
    if (post_ops.has_residual) out(b, c, i) += residual(b, c, i);
    out(b, c, i) = activate(post_ops, out(b, c, i).value());
  });
  out.write();
}

}  // namespace

void conv_forward(const Run& run) {
  const Values x = read(input(run, 0));
  const Values filter = read(input(run, 1));
  Result out(run, 0);
  for_each_term(run, [&](Term t) {
    out(t.b, t.co, t.link.out) += filter(t.co, t.c, t.link.tap) * x(t.b, t.ci, t.link.in);
  });
  finish(run, out);
}

void conv_input_grad(const Run& run) {
  const Values out_grad = read(input(run, 0));
  const Values filter = read(input(run, 1));
  Result x_grad(run, 0);
  for_each_term(run, [&](Term t) {
    x_grad(t.b, t.ci, t.link.in) += filter(t.co, t.c, t.link.tap) * out_grad(t.b, t.co, t.link.out);
  });
  finish(run, x_grad);
}

void conv_filter_grad(const Run& run) {
  const Values x = read(input(run, 0));
  const Values out_grad = read(input(run, 1));
  Result filter_grad(run, 0);
  for_each_term(run, [&](Term t) {
    filter_grad(t.co, t.c, t.link.tap) += x(t.b, t.ci, t.link.in) * out_grad(t.b, t.co, t.link.out);
  });
  filter_grad.write();
}

void bias_add(const Run& run) {
  const Values x = read(input(run, 0));
  const Values bias = read(input(run, 1));
  Result out(run, 0);
  for_each_element(x, [&](int64_t b, int64_t c, int64_t i) { out(b, c, i) = x(b, c, i) + bias.items[c]; });
  out.write();
}

void bias_grad(const Run& run) {
  const Values out_grad = read(input(run, 0));
  Result sums(run, 0);
  for_each_element(out_grad, [&](int64_t b, int64_t c, int64_t i) { sums.items[c] += out_grad(b, c, i); });
  sums.write();
}

void add(const Run& run) {
  const Values a = read(input(run, 0));
  const Values b = read(input(run, 1));
  Result out(run, 0);
  for (size_t i = 0; i < out.items.size(); ++i) out.items[i] = a.items[i] + b.items[i];
  out.write();
}

void activation(const Run& run) {
  const plugin::PostOps post_ops(run.problem());
  const Values x = read(input(run, 0));
  Result out(run, 0);
  for (size_t i = 0; i < out.items.size(); ++i) out.items[i] = activate(post_ops, x.items[i]);
  out.write();
}

}  // namespace kernels::reference
