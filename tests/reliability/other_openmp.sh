#!/usr/bin/env bash
# Usage: other_openmp.sh llvm|intel preloaded|renamed COMMAND...
# Runs a command on another OpenMP runtime: loaded before GNU's, or under its file name as in a conda environment.
set -euo pipefail
runtime=$1 way=$2
shift 2

case $runtime in
  llvm) library=${KERNELS_LLVM_OPENMP:-$("$CXX" -print-file-name=libomp.so.5)} ;;
  # Not searched for, because Debian's libiomp5.so is a link to LLVM's runtime.
  intel) library=${KERNELS_INTEL_OPENMP:-} ;;
esac
if [[ ! -f $library ]]; then
  echo "Name that runtime's library in KERNELS_${runtime^^}_OPENMP."
  [[ -z ${KERNELS_REQUIRE_OPENMP_RUNTIMES:-} ]] || exit 1
  exit 77
fi

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
case $way in
  preloaded) link=$work/other.so setting=LD_PRELOAD=$work/other.so ;;
  renamed) link=$work/libgomp.so.1 setting=LD_LIBRARY_PATH=$work ;;
esac
ln -s "$(realpath "$library")" "$link"

# Only these two runtimes answer KMP_VERSION, which shows that the command did use one.
env "$setting" KMP_VERSION=1 "$@" >"$work/log" 2>&1 || { grep -v ' OMP ' "$work/log"; exit 1; }
grep -i -m1 "^$runtime.* OMP version" "$work/log"
