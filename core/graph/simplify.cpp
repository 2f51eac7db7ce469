// The stage that computes what depends only on constants, and applies the families' rules to the rest.
#include "core/graph/editor.hpp"

namespace kernels::graph {

void simplify(Editor& editor) {
  editor.sweep([&](const Node& node) {
    if (!editor.fold_visited()) ops::simplify(node, editor);
  });
  ops::nest_concatenations(editor);
}

}  // namespace kernels::graph
