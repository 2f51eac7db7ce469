// Softmax and its gradient. Each work item takes one line.

#define FOR_LINE(i)                                                                                    \
  for (long i = get_global_id(0) / lines.inner * lines.extent * lines.inner + get_global_id(0) % lines.inner, \
            left = get_global_id(0) < count ? lines.extent : 0;                                        \
       left > 0; --left, i += lines.inner)

KERNEL(softmax_forward)(INPUT(x), OUTPUT(out), Lines lines, long count) {
  float largest = -INFINITY;
  Sum sum = {0, 0};
  FOR_LINE(i) largest = fmax(largest, AT(x, i));
  FOR_LINE(i) accumulate(&sum, exp(AT(x, i) - largest));
  FOR_LINE(i) AT(out, i) = exp(AT(x, i) - largest) / sum.value;
}

KERNEL(softmax_backward)(INPUT(out), INPUT(out_grad), OUTPUT(x_grad), Lines lines, long count) {
  Sum sum = {0, 0};
  FOR_LINE(i) accumulate(&sum, AT(out, i) * AT(out_grad, i));
  FOR_LINE(i) AT(x_grad, i) = AT(out, i) * (AT(out_grad, i) - sum.value);
}
