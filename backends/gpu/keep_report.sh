# Runs an nvcc command and keeps ptxas's report of registers and spills beside the object, as <object>.ptxas.
for argument; do
  [ "$previous" = -o ] && report="$argument.ptxas"
  previous=$argument
done
"$@" 2>"$report"
status=$?
grep -v -e '^ptxas info' -e 'bytes stack frame' "$report" >&2
exit $status
