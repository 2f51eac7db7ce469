#include "check.hpp"

#include <CLI/CLI.hpp>
#include <filesystem>
#include "check_request.hpp"

namespace kernelctl {

void add_check_command(CLI::App& app, int& exit_code) {
  const auto request = std::make_shared<CheckRequest>();
  kernels::conformance::Selection& selection = request->selection;
  const auto set_dtype = [&selection](const std::string& name) {
    try {
      selection.dtype = kernels::parse_dtype(name);
    } catch (const kernels::Error& error) {
      throw CLI::ValidationError("--dtype", error.what());
    }
  };
  const auto set_index = [&selection](int64_t index) { selection.index = index; };
  const CLI::Range positive(1, 1'000'000'000);

  CLI::App* check = app.add_subcommand("check", "Test kernels against the reference, on seeded random calls");
  check
      ->add_option(
          "plugin", request->plugin_path,
          "Check the kernels of this file (default: of every plugin found). An op's name stands for --op")
      ->type_name("PLUGIN.so");
  check->add_option("-b,--backend", selection.backend, "Only this backend");
  check->add_option("--op", selection.ops, "Only the ops that match, as in 'pool*'")->type_name("GLOB");
  check->add_option("--kernel", selection.kernels, "Only the kernels that match, whatever their priority")
      ->type_name("GLOB");
  check->add_option_function<std::string>("--dtype", set_dtype, "Only this dtype");
  check->add_option("--seed", selection.seed, "Another seed draws other cases")->capture_default_str();
  check->add_option("--cases", selection.cases, "Cases to run for each op, and for each pass of each kernel")
      ->check(positive.description(""))
      ->capture_default_str();
  check->add_option_function<int64_t>("--case", set_index, "Replay the case of this number");
  check->add_flag("--large", selection.mode.large, "Draw the sizes of real layers; much slower");
  check->add_flag("--strict", selection.mode.strict,
                  "Test the accuracy contract: each result depends on its own terms alone");
  check->add_flag("--corners", selection.mode.corners,
                  "Draw tiny extents, odd channels and wide padding, with garbage in all fresh memory");
  check->add_flag("--allow-winograd", selection.mode.allow_winograd,
                  "Set allow_winograd, and judge convolutions by what it still promises");
  check->add_flag("--no-gradients", selection.mode.no_gradients,
                  "Do not compare a plugin's gradient ops with finite differences");
  check->add_option("--timeout", request->timeout_seconds, "Seconds after which a case counts as hung")
      ->check(positive.description(""))
      ->capture_default_str();
  check->add_flag("-v,--verbose", request->verbose, "Print every case that runs");
  check->add_flag("--json", request->json, "Print the report as JSON");
  check->footer("Exit status: 0 if no case fails, 1 if one does, 2 if nothing could be checked.");
  check->callback([request, &exit_code] {
    std::string& path = request->plugin_path;
    std::error_code ignored;
    const bool is_op = !path.empty() && path.find_first_of("./") == std::string::npos &&
                       !std::filesystem::is_regular_file(path, ignored);
    if (is_op) request->selection.ops = std::exchange(path, "");
    exit_code = run_check(*request);
  });
}

}  // namespace kernelctl
