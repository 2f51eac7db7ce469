// kernelctl check: conformance of a plugin's kernels.
#pragma once

namespace CLI {
class App;
}

namespace kernelctl {

void add_check_command(CLI::App& app, int& exit_code);

}  // namespace kernelctl
