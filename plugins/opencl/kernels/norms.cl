// The norms. Forward, each work item takes one set. Backward it takes one group of all samples, so that it can sum the
// parameters' gradients before it overwrites y_grad.

long set_samples(Sets sets) { return sets.across_batch ? sets.image.batch : 1; }
long set_channels(Sets sets) { return sets.image.channels / sets.groups; }
long set_size(Sets sets) { return set_samples(sets) * set_channels(sets) * sets.image.size.z; }

// Visits the elements of a set: i is the position of one, and c its channel.
#define FOR_SET(set)                                                                                       \
  for (long n = (set) / sets.groups; n < (set) / sets.groups + set_samples(sets); ++n)                     \
    for (long c = (set) % sets.groups * set_channels(sets); c < ((set) % sets.groups + 1) * set_channels(sets); ++c) \
      for (long p = 0, i; i = position_of(sets.image, n, c, (long3)(0, 0, p)), p < sets.image.size.z; ++p)

KERNEL(normalize)(INPUT(x), INPUT(scale), INPUT(bias), INPUT(mean), INPUT(variance), OUTPUT(y), OUTPUT(saved_mean),
                  OUTPUT(saved_variance), OUTPUT(mean_out), OUTPUT(variance_out), Sets sets, long count) {
  const long set = get_global_id(0);
  if (set >= count) return;
  const float size = set_size(sets);
  // The mean is origin + rest. Deviations are taken from the set's first element, so that a large mean costs no digits.
  float origin, rest = 0, own_variance;
  if (sets.use_global_stats) {
    origin = AT(mean, set);
    own_variance = AT(variance, set);
  } else {
    origin = AT(x, position_of(sets.image, set / sets.groups, set % sets.groups * set_channels(sets), 0));
    Sum sum = {0, 0}, squares = {0, 0};
    FOR_SET(set) accumulate(&sum, AT(x, i) - origin);
    rest = sum.value / size;
    FOR_SET(set) accumulate(&squares, pown(AT(x, i) - origin - rest, 2));
    own_variance = squares.value / size;
  }
  const float inverse = 1 / sqrt(own_variance + sets.epsilon);
  if (y) FOR_SET(set) AT(y, i) = (AT(x, i) - origin - rest) * inverse * (scale ? AT(scale, c) : 1) + (bias ? AT(bias, c) : 0);
  if (saved_mean) AT(saved_mean, set) = origin + rest;
  if (saved_variance) AT(saved_variance, set) = sets.inverse_deviation ? inverse : own_variance;
  if (sets.unbiased_variance && size > 1) own_variance *= size / (size - 1);
#define UPDATED(running, now) (sets.use_global_stats ? running : sets.momentum * running + (1 - sets.momentum) * (now))
  if (mean_out) AT(mean_out, set) = UPDATED(AT(mean, set), origin + rest);
  if (variance_out) AT(variance_out, set) = UPDATED(AT(variance, set), own_variance);
}

KERNEL(normalize_grad)(INPUT(x), INPUT(scale), INPUT(bias), INPUT(mean), INPUT(variance), INPUT(y_grad),
                       OUTPUT(x_grad), OUTPUT(scale_grad), OUTPUT(bias_grad), Sets sets, long count) {
  const long group = get_global_id(0);
  if (group >= count) return;
#define INVERSE(set) (sets.inverse_deviation ? AT(variance, set) : 1 / sqrt(AT(variance, set) + sets.epsilon))
#define NORMALIZED(set) ((AT(x, i) - AT(mean, set)) * INVERSE(set))
#define SCALED (AT(y_grad, i) * (scale ? AT(scale, c) : 1))
  for (long c = group * set_channels(sets); c < (group + 1) * set_channels(sets); ++c) {
    Sum products = {0, 0}, gradients = {0, 0};
    for (long k = 0; k < sets.image.batch * sets.image.size.z; ++k) {
      const long n = k / sets.image.size.z, i = position_of(sets.image, n, c, (long3)(0, 0, k % sets.image.size.z));
      accumulate(&products, AT(y_grad, i) * NORMALIZED(sets.across_batch ? group : n * sets.groups + group));
      accumulate(&gradients, AT(y_grad, i));
    }
    if (scale_grad) AT(scale_grad, c) = products.value;
    if (bias_grad) AT(bias_grad, c) = gradients.value;
  }
  for (long set = group; x_grad && set < sets.image.batch / set_samples(sets) * sets.groups; set += sets.groups) {
    Sum by_mean = {0, 0}, by_variance = {0, 0};
    FOR_SET(set) {
      accumulate(&by_mean, SCALED);
      accumulate(&by_variance, SCALED * NORMALIZED(set));
    }
    FOR_SET(set) {
      const float through = (by_mean.value + NORMALIZED(set) * by_variance.value) / set_size(sets);
      AT(x_grad, i) = (SCALED - (sets.use_global_stats ? 0 : through)) * INVERSE(set);
    }
  }
}
