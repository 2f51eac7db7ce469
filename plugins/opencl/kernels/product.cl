// The matrix product. Each work item computes one element of the output.

KERNEL(matrix_product)(INPUT(a), INPUT(b), OUTPUT(out), Product p, long count) {
  const long i = get_global_id(0);
  if (i >= count) return;
  const long3 at = unflatten(i, (long3)(0, p.m, p.n));
  Sum sum = {0, 0};
  for (long k = 0; k < p.k; ++k)
    accumulate(&sum, AT(a, at.x * p.a.x + at.y * p.a.y + k * p.a.z) * AT(b, at.x * p.b.x + k * p.b.y + at.z * p.b.z));
  AT(out, i) = sum.value;
}
