#!/usr/bin/env bash
# Usage: run.sh CASE, with the variables that CMakeLists.txt sets. Each case is a function, and works in a fresh folder.
set -euo pipefail

here="$SOURCE/tests/plugins"
work=$(realpath "$(mktemp -d)")
trap 'rm -rf "$work"' EXIT
cd "$work"
unset KERNELS_LOG KERNELS_PLUGIN_PATH

fail() { echo "FAILED: $*"; exit 1; }
skip() { echo "Skipped: $*"; exit 77; }
expect() { grep -qE -- "$2" "$1" || fail "no line matches '$2' in: $(cat "$1")"; }
exports() { nm -D --defined-only --format=just-symbols --without-symbol-versions "$1" | LC_ALL=C sort; }
exports_entry_point() { [[ $(exports "$1") == kernels_plugin ]] || fail "$1 exports: $(exports "$1")"; }

install_tree() {
  "$CMAKE" --install "$BUILD" --prefix "$work/tree" >/dev/null
  PATH="$work/tree/bin:$PATH"
}

# From the installed copy, so that nothing else of the repository is within its reach.
configure_alone() {
  "$CMAKE" -S "tree/share/libkernels/examples/$1" -B out -DCMAKE_PREFIX_PATH="$work/tree" -DCMAKE_INSTALL_PREFIX="$work/tree" \
    -DCMAKE_C_FLAGS="-Wall -Wextra" -DCMAKE_CXX_FLAGS="-Wall -Wextra"
}

abi_layout() {
  {
    printf '#include <kernels/%s.h>\n' graph plugin
    sed '/^#/d' "$here/abi.txt" | tr -s ' ' '\n' | awk -F= '
      /^Kernels/ { type = $1; value = "sizeof(" type ")" }
      /^\./ { value = "offsetof(" type ", " substr($1, 2) ")" }
      /^KERNELS_/ { value = $1 }
      NF == 2 { print "typedef char check" NR "[" value " == " $2 " ? 1 : -1];" }'
  } >abi.c
  expect abi.c 'offsetof\(KernelsPlugin, abi_major\) == 8 '
  "$CC" -std=c99 -pedantic -Wall -Wextra -Werror -fsyntax-only -I"$SOURCE/core/include" -isystem "$DLPACK" abi.c
  for type in $(sed -n 's/^} \(Kernels[A-Za-z]*\);/\1/p' "$SOURCE"/core/include/kernels/*.h); do
    grep -q "^$type=" "$here/abi.txt" || fail "abi.txt lacks $type"
  done
}

exported_symbols() {
  exports "$BUILD/lib/libkernels.so" | diff "$here/exports.txt" -
  for plugin in "$BUILD"/lib/kernels/plugins/*.so; do exports_entry_point "$plugin"; done
}

debug_log() {
  "$BUILD/tests/bin/plugins_test" 'the trace reports*' 2>quiet >/dev/null
  [[ ! -s quiet ]] || fail "it logs unasked: $(cat quiet)"
  KERNELS_LOG=debug "$BUILD/tests/bin/plugins_test" 'the trace reports*' 2>log >/dev/null
  local line='pool2d\(float32\[2,3,4,4\] NHWC\) on toy: pack x; pool_avg: planar; unpack out; [0-9.]+ us$'
  [[ $(grep -cE "$line" log) == 3 ]] || fail "three calls did not give three lines: $(cat log)"
  expect log 'strided_copy: failing; failed after [0-9.]+ us$'
  expect log 'failed: strided_copy.* on toy: .*broken$'
}

kernelctl_names_refusals() {
  : >empty.so
  head -c 5000 "$BUILD/lib/kernels/plugins/libkernels_reference.so" >cut.so
  cp "$BUILD/lib/kernels/plugins/libkernels_reference.so" twin.so
  cp "$BUILD"/tests/plugins/lib{needy,no_entry}.so .
  KERNELS_PLUGIN_PATH="$work" "$BUILD/bin/kernelctl" plugins >listing 2>/dev/null
  expect listing 'empty\.so.*is empty'
  expect listing 'cut\.so.*truncated'
  expect listing 'twin\.so.*already defined'
  expect listing 'libneedy\.so.*libabsent\.so'
  expect listing 'libno_entry\.so.*no entry point'
  KERNELS_PLUGIN_PATH="$work" "$BUILD/bin/kernelctl" dtypes conv2d --backend reference >listing
  expect listing float32
}

c_example_with_clang() {
  command -v clang >/dev/null || skip "clang is not installed"
  (($(wc -l <"$SOURCE/examples/plugin_c/global_average.c") < 80)) || fail "the example must stay under 80 lines"
  install_tree
  CC=clang configure_alone plugin_c
  "$CMAKE" --build out
  exports_entry_point out/libkernels_global_average.so
  kernelctl check out/libkernels_global_average.so | tee report
  expect report 'example\.global_average'
}

op_example() {
  install_tree
  configure_alone plugin_op
  "$CMAKE" --build out
  exports_entry_point out/libkernels_swiglu.so
  KERNELS_PLUGIN_PATH="$work/out" kernelctl describe swiglu >description
  expect description 'beta.*The steepness of the gate'
  expect description swiglu_grad
  kernelctl check out/libkernels_swiglu.so
}

without_opencl() {
  [[ -z ${KERNELS_REQUIRE_OPENCL:-} ]] || fail "$*"
  skip "$*"
}

opencl() {
  [[ $HAS_OPENCL == 1 ]] || without_opencl "OpenCL's headers and loader are not installed"
  install_tree
  configure_alone opencl
  "$CMAKE" --build out
  "$CMAKE" --install out
  exports_entry_point "tree/$LIBDIR/kernels/plugins/libkernels_opencl.so"

  # Without a driver it lists its kernels, and says why they cannot run.
  mkdir no_drivers
  OCL_ICD_VENDORS="$work/no_drivers" kernelctl list --backend opencl >listing
  expect listing '^strided_slice +opencl +int16, int32, int64, float16, bfloat16, float32$'
  expect listing '^strided_slice_grad +opencl +int16, int32, int64, float16, bfloat16, float32$'
  ! OCL_ICD_VENDORS="$work/no_drivers" kernelctl check --backend opencl >report 2>&1 || fail "it ran without a driver"
  expect report 'no OpenCL device'

  export POCL_CACHE_DIR="$BUILD/tests/plugins/pocl"
  local status=0
  kernelctl check --backend opencl --cases "${1:-8}" >report 2>&1 || status=$?
  ! grep -q 'no OpenCL device' report || without_opencl "there is no OpenCL device"
  cat report
  ((status == 0)) || fail "kernelctl check gave status $status"
  [[ $(grep -cE ' op .*conv.* [1-9][0-9]* passed +0 declined' report) == 24 ]] || fail "not all 24 convolutions ran"
  for op in batch_norm_grad bilinear_interp_grad cast concat gelu_grad layer_norm matmul_grad max pad3d_grad pool2d softmax; do
    expect report " op +$op .* [1-9][0-9]* passed"
  done
  expect report " networks .* [1-9][0-9]* passed"
}

opencl_at_length() { opencl 100; }

"$1"
