#!/usr/bin/env bash
# Usage: run.sh CASE, with the variables that CMakeLists.txt sets. Each case is a function, and works in a fresh folder.
set -euo pipefail

work=$(realpath "$(mktemp -d)")
trap 'rm -rf "$work"' EXIT
cd "$work"
cp -r "$SOURCE/tests/install/consumer" .
tree="$work/moved tree"
cache=$(cd "$SOURCE/cmake" && python3 -B -c 'import cache; print(cache.root())')

fail() { echo "FAILED: $*"; exit 1; }
skip() { echo "Skipped: $*"; exit 77; }
bare() { env -i PATH=/usr/bin:/bin "$@"; }

install_and_move() {
  "$CMAKE" --install "$BUILD" --prefix "$work/installed" --strip >/dev/null
  mv installed "$tree"
}

# The working files as a git repository of their own, so that uncommitted changes are tested too.
copy_repository() {
  [[ -e "$SOURCE/.git" ]] || skip "the source is not a git checkout"
  git init --quiet --initial-branch=main repository
  git -C "$SOURCE" ls-files -z --cached --others --exclude-standard |
    tar -C "$SOURCE" --null --ignore-failed-read --files-from=- -c | tar -C repository -x
  git -C repository add --all
  git -C repository -c user.name=test -c user.email= -c commit.gpgsign=false commit --quiet --message=Copy
}

# Fails if a file names our source, build or cache folder.
names_no_outside_path() {
  ! grep -F -e "$SOURCE/" -e "$BUILD/" -e "$cache/" "$1" || fail "$1 reaches outside the installed tree"
}

# Runs a command that ends by printing its memory map, with an empty environment.
loads_cpu_plugin_from_tree() {
  env -i "$@" >report
  grep -qF "$tree/$LIBDIR/kernels/plugins/libkernels_cpu.so" report || fail "the installed CPU plugin was not loaded"
  names_no_outside_path report
}

build_consumer_against_tree() {
  bare CXX="$CXX" "$CMAKE" -S consumer -B out -DCMAKE_PREFIX_PATH="$tree"
  bare "$CMAKE" --build out
  loads_cpu_plugin_from_tree out/program cpu
}

loads_stranger_plugin() {
  [[ $(nm -D --defined-only --format=just-symbols out/plugins/libkernels_stranger.so) == kernels_plugin ]] ||
    fail "the plugin exports more than its entry point"
  env -i KERNELS_PLUGIN_PATH="$work/out/plugins" out/program reference >report
  grep -qx "backend stranger" report || fail "the stranger's plugin was not loaded"
}

library_is_small_and_alone() {
  strip "$BUILD/lib/libkernels.so" -o stripped.so
  local bytes
  bytes=$(stat -c %s stripped.so)
  echo "libkernels.so has $bytes bytes"
  ((bytes < 1500000)) || fail "it must stay under 1.5 MB"
  ldd stripped.so >libraries
  ! grep -E 'dnnl|cuda|cudnn|omp\.|hwy' libraries || fail "it links a backend's library"
  nm -D --defined-only --format=just-symbols --without-symbol-versions stripped.so >symbols
  ! grep -iv '^kernels_' symbols || fail "it exports more than the C API"
}

tree_names_no_outside_path() {
  install_and_move
  find "$tree" -type f \( -name '*.so*' -o -path '*/bin/*' \) -exec readelf --dynamic {} + >dynamic
  names_no_outside_path dynamic
  ! grep -E 'R(UN)?PATH.*(\[:|::|:\])' dynamic || fail "a run path includes the current directory"
  find "$tree" \( -name '*.cmake' -o -name '*.pc' \) -exec cat {} + >descriptions
  names_no_outside_path descriptions
  if [[ -d "$tree/$LIBDIR/kernels/vendor" ]]; then
    [[ -s "$tree/share/licenses/libkernels/onednn/LICENSE" ]] || fail "oneDNN's licence is missing"
  fi
}

find_package() {
  install_and_move
  build_consumer_against_tree
  loads_stranger_plugin
}

pkg_config() {
  command -v pkg-config >/dev/null || skip "pkg-config is not installed"
  tree="$work/moved"  # the output of pkg-config is split at spaces
  install_and_move
  read -ra flags < <(PKG_CONFIG_PATH="$tree/$LIBDIR/pkgconfig" pkg-config --cflags --libs kernels)
  bare "$CXX" -std=c++20 consumer/program.cpp -o program "${flags[@]}"
  loads_cpu_plugin_from_tree ./program cpu
}

python_loads_cpu_plugin() {
  install_and_move
  loads_cpu_plugin_from_tree "$(python3 -c 'import sys; print(sys.executable)')" -c '
import ctypes, sys
ctypes.CDLL("libstdc++.so.6", ctypes.RTLD_GLOBAL)  # as other extensions do
ctypes.CDLL(sys.argv[1]).kernels_runtime_create(None, ctypes.byref(ctypes.c_void_p()))
print(open("/proc/self/maps").read())' "$tree/$LIBDIR/libkernels.so"
}

install_with_vendored_libraries() {
  install_and_move
  vendor="$tree/$LIBDIR/kernels/vendor"
  compgen -G "$vendor/libdnnl-*" >/dev/null && compgen -G "$vendor/libhwy-*" >/dev/null ||
    skip "oneDNN or Highway comes from the system"
}

runs_onednn() { "$@" "$tree/bin/kernelctl" check --backend cpu --kernel cpu.onednn --op conv2d --dtype float32 --cases 3; }

# The newest symbol versions of glibc 2.28 and of GCC 11's libraries.
vendored_libraries_fit_old_systems() {
  install_with_vendored_libraries
  local -A newest=([GLIBC]=2.28 [GCC]=11.0 [GLIBCXX]=3.4.29 [CXXABI]=1.3.13 [OMP]=5.0.1 [GOMP]=5.0.1)
  readelf --version-info --wide "$vendor"/* |
    awk '$4 == "File:" { file = $5 } $2 == "Name:" { print file, $3 }' | sort -u >needs
  grep -q '^libgcc_s.so.1 ' needs || fail "no versions were read"
  while read -r file version; do
    [[ ! -e "$vendor/$file" ]] || continue
    printf '%s\n' "${version##*_}" "${newest[${version%_*}]}" | sort --version-sort --check=quiet ||
      fail "a vendored library needs $version of the system's $file"
  done <needs
}

# They share only the C library, the unwinder and OpenMP with the host. Highway, like the plugin, uses the system's
# libstdc++ too.
vendored_libraries_bind_among_themselves() {
  install_with_vendored_libraries
  runs_onednn env LD_BIND_NOW=1 LD_DEBUG=bindings LD_DEBUG_OUTPUT="$work/loader"
  cat loader.* | sed -nE 's|.*binding file (.*) \[0\] to (.*) \[0\]: .* symbol (.*)|\1\t\2\t\3|p' >bindings
  grep -qP '/libkernels_onednn.so\t.*/vendor/libdnnl-' bindings || fail "no bindings were read"
  ! grep -P '^[^\t]*/vendor/' bindings | grep -vP '/libhwy-.*\t.*/libstdc\+\+\.so' |
    grep -vP '\t.*/(vendor/|(libc|libm|libdl|libpthread|libgcc_s|libg?omp)\.so|ld-linux|kernelctl\t)' ||
    fail "a vendored library uses one of the host's"
  ! grep -P '\t.*/vendor/' bindings | grep -vP '^[^\t]*/(vendor/|libkernels_(cpu|onednn).so)' ||
    fail "the host uses a vendored library"
}

# The host's oneDNN and Highway are a stand-in with the same symbols, each of which returns 42.
host_keeps_its_own_libraries() {
  install_with_vendored_libraries
  nm -D --defined-only --format=just-symbols --without-symbol-versions "$vendor"/lib{dnnl,hwy}-* |
    sed -nE 's/^(__wrap_)?(.*(dnnl|hwy).*)/extern "C" long \2() { return 42; }/p' | grep -v '[/:]' | sort -u >theirs.cpp
  "$CXX" -shared -fPIC theirs.cpp -o libtheirs.so
  runs_onednn env LD_PRELOAD="$work/libtheirs.so"

  echo 'extern "C" long dnnl_version(), _ZN3hwy16SupportedTargetsEv();
        extern "C" bool uses_theirs() { return dnnl_version() == 42 && _ZN3hwy16SupportedTargetsEv() == 42; }' >host.cpp
  "$CXX" -shared -fPIC host.cpp -o host.so -L. -ltheirs -Wl,-rpath,"$work"
  python3 -c '
import ctypes, sys
ctypes.CDLL(sys.argv[1], ctypes.RTLD_GLOBAL)
sys.exit(not ctypes.CDLL("./host.so").uses_theirs() & 0xff)' "$tree/$LIBDIR/kernels/plugins/libkernels_onednn.so" ||
    fail "a host that is loaded later gets our libraries"
}

onednn_must_use_openmp() {
  mkdir -p theirs/lib/cmake/dnnl
  echo 'set(PACKAGE_VERSION 3.13.4)
        set(PACKAGE_VERSION_COMPATIBLE TRUE)' >theirs/lib/cmake/dnnl/dnnl-config-version.cmake
  for runtime in TBB THREADPOOL SEQ; do
    echo "set(DNNL_CPU_RUNTIME $runtime)" >theirs/lib/cmake/dnnl/dnnl-config.cmake
    ! "$CMAKE" -S "$SOURCE" -B out -DCMAKE_PREFIX_PATH="$work/theirs" -DKERNELS_GPU=OFF >log 2>&1 ||
      fail "a oneDNN for $runtime was accepted"
    grep -q "DNNL_CPU_RUNTIME=$runtime" log || fail "$(cat log)"
  done
}

fetching_can_be_switched_off() {
  KERNELS_CACHE_DIR="$work/cache" "$CMAKE" -S "$SOURCE" -B out -DKERNELS_FETCH_DEPENDENCIES=OFF -DKERNELS_GPU=OFF \
    >log 2>&1 || grep -q find_package log || fail "$(cat log)"
  [[ ! -e cache ]] || fail "something was fetched"
}

# Configures with the defaults, then builds without optimisation and the fast backends, which take minutes.
fetch_content() {
  copy_repository
  "$CMAKE" -S consumer -B out -DREPOSITORY="file://$work/repository" -DCMAKE_EXPORT_COMPILE_COMMANDS=ON
  grep -q -e '-O2.*backends/cpu/' out/compile_commands.json || fail "with no build type, the kernels are not optimised"
  "$CMAKE" out -DCMAKE_BUILD_TYPE=None -DKERNELS_CPU=OFF -DKERNELS_GPU=OFF
  "$CMAKE" --build out --target program kernels_stranger
  loads_stranger_plugin
  [[ ! -e out/_deps/kernels-build/tests && ! -e out/_deps/kernels-build/examples ]] ||
    fail "our tests or examples joined the stranger's build"
}

# From an empty cache to an archive, which is used after the checkout, the build tree and the cache are deleted.
package_from_nothing() {
  copy_repository
  KERNELS_CACHE_DIR="$work/cache" make -C repository package \
    OPTIONS="-DKERNELS_GPU=OFF -DKERNELS_HWY_SINGLE_TARGET=ON"
  mkdir "$tree"
  tar -C "$tree" --strip-components=1 -xf repository/dist/*.tar.gz
  rm -rf repository cache
  LIBDIR=lib build_consumer_against_tree
  env -i "$tree/bin/kernelctl" dtypes conv2d --backend cpu | grep float32
}

"$1"
