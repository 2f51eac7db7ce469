#include "reference/elementwise.hpp"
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

// Writes the sums of a pass, after its bias and its epilogue if it has them.
void finish(const Run& run, Result& out) {
  const Values bias = run.problem().has_input(2) ? read(input(run, 2)) : Values();
  for_each_element(out, [&](int64_t b, int64_t c, int64_t i) {
    if (!bias.items.empty()) out(b, c, i) += bias.items[c];
  });
  write_after_epilogue(run, out);
}

}  // namespace

void conv_forward(const Run& run) {
  const Values x = read_after_prologue(run, 0);
  const Values filter = read(input(run, 1));
  Result out(run, 0);
  for_each_term(run, [&](Term t) {
    out(t.b, t.co, t.link.out) += filter(t.co, t.c, t.link.tap) * x(t.b, t.ci, t.link.in);
  });
  finish(run, out);
}

void conv_input_grad(const Run& run) {
  const Values out_grad = read_after_prologue(run, 0);
  const Values filter = read(input(run, 1));
  Result x_grad(run, 0);
  for_each_term(run, [&](Term t) {
    x_grad(t.b, t.ci, t.link.in) += filter(t.co, t.c, t.link.tap) * out_grad(t.b, t.co, t.link.out);
  });
  finish(run, x_grad);
}

void conv_filter_grad(const Run& run) {
  const Values x = read_after_prologue(run, 0);
  const Values out_grad = read_after_prologue(run, 1);
  Result filter_grad(run, 0);
  for_each_term(run, [&](Term t) {
    filter_grad(t.co, t.c, t.link.tap) += x(t.b, t.ci, t.link.in) * out_grad(t.b, t.co, t.link.out);
  });
  filter_grad.write();
}

}  // namespace kernels::reference
