// What the host passes to the kernels by value. This text is both C++ and OpenCL C, so it has no include
// guard.

// A dense tensor with three spatial axes: an image, or a filter with its output channels for a batch.
typedef struct {
  long3 size;
  long batch;
  long channels;
  long channels_last;
} Image;

// A window that moves over `in` and gives `out`, whichever way the pass runs.
typedef struct {
  Image in;
  Image out;
  Image filter;
  long3 stride;
  long3 dilation;
  long3 pad_before;
  long3 pad_after;
  long groups;
  long adaptive;
  long counts_padding;
} Window;

// A tensor as [outer, channels, inner].
typedef struct {
  long outer;
  long channels;
  long inner;
} Channels;

// Two views of one shape.
typedef struct {
  long words_per_element;
  long rank;
  long extents[16];
  long from_strides[16];
  long to_strides[16];
} Views;
