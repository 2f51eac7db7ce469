// kernelctl's command line.
#include <strings.h>

#include <CLI/CLI.hpp>
#include <cerrno>
#include <cstring>
#include <iostream>

#include "check.hpp"
#include "ops/text.hpp"
#include "queries.hpp"

namespace {

using kernelctl::Query;

// The words and options that describe a call.
void add_call(CLI::App* command, Query& query) {
  kernels::Options& options = query.options;
  command->add_option("op", query.op, "An op or a pass")->required();
  command->allow_extras();  // taken as typed: an option would split [8,3] at its commas
  command->parse_complete_callback([command, &query] { query.arguments = command->remaining(); });
  command->add_option("--dtype", query.dtype, "The dtype of shapes that name none")->capture_default_str();
  command->add_option("--layout", query.layout, "The memory order of the images: NCHW or NHWC");
  command->add_option("--outputs", options.outputs, "The outputs to compute, with commas between")
      ->delimiter(',')
      ->allow_extra_args(false);
  command->add_option("--threads", options.threads, "The thread count");
  command->add_option("--workspace-limit", options.workspace_limit, "The most workspace: 4096, 64K, 2MiB")
      ->transform(CLI::AsSizeValue(false).description(""));
  command->add_flag("--constant-filter", options.constant_filter, "Let the plan pack the filter once");
  command->add_flag("--allow-tf32", options.allow_tf32, "Let a GPU round float32 inputs to TF32");
  command->add_flag("--allow-winograd", options.allow_winograd, "Let convolutions use Winograd's algorithm");
  command->add_flag_callback(
      "--allow-nondeterministic", [&options] { options.deterministic = false; },
      "Let results differ in their bits from run to run");
  command->add_option("--kernel", options.kernel,
                      "Give the kernel of this name every pass that it is registered for");
  const std::string start = "\n  kernelctl " + command->get_name();
  command->footer(
      "After the op come the shapes of its inputs, in order (- for an absent one), and attributes as "
      "name=value:" +
      start + " conv2d 8,3,224,224 64,3,7,7 strides=2 paddings=3,3" + start +
      " pool2d 'bfloat16[8,64,56,56]' kernel_size=3 pooling_type=max --layout NHWC");
}

void add_queries(CLI::App& app, Query& query) {
  const auto add = [&](const char* name, const char* help,
                       void (*answer)(const kernels::Runtime&, const Query&)) {
    CLI::App* command = app.add_subcommand(name, help);
    command->add_option("-b,--backend", query.backend, "Only this backend: cpu, gpu, reference, ...");
    command->add_flag("--json", query.json, "Print JSON");
    command->callback([&query, answer] { answer(kernels::Runtime(), query); });
    return command;
  };
  const auto add_op = [&](CLI::App* command) {
    command->add_option("op", query.op, "An op or a pass")->required();
  };

  CLI::App* list = add("list", "List the ops, with their backends and dtypes", kernelctl::list);
  list->add_option("part", query.part, "Only the names that hold this, such as conv");
  list->add_flag("--passes", query.passes, "List the passes that ops are lowered to");
  list->add_flag("--kernels", query.kernels, "List the registered kernels");

  CLI::App* dtypes = add("dtypes", "Show the dtypes that an op has on each backend", kernelctl::dtypes);
  add_op(dtypes);
  dtypes->add_option("--layout", query.layout, "Only kernels for NCHW, or for NHWC");

  add_op(add("describe", "Show an op's inputs, outputs, attributes and kernels", kernelctl::describe));
  add("plugins", "Show the plugins found, why any was refused, and which backends can run",
      kernelctl::plugins)
      ->alias("backends");

  CLI::App* explain = add("explain", "Show which kernels a call would run, and why", kernelctl::explain);
  add_call(explain, query);
  explain->add_option("--lent-threads", query.options.lent_threads,
                      "The size of a pool that the caller lends");

  CLI::App* bench = add("bench", "Time a call on each kernel and backend that can take it", kernelctl::bench);
  add_call(bench, query);
  bench->add_option("--seconds", query.seconds, "How long each kernel is timed")
      ->check(CLI::Range(0.0, 600.0))
      ->capture_default_str();
}

// The arguments, last first as CLI11 takes them. `help [COMMAND]` and `version` stand for the options, and a
// command's options may come before it.
std::vector<std::string> reversed_arguments(const CLI::App& app, int argc, char** argv) {
  std::vector<std::string> words(argv + std::min(argc, 1), argv + argc);
  for (const char* option : {"--help", "--version"}) {
    if (words.empty() || strcasecmp(words[0].c_str(), option + 2) != 0) continue;
    words.erase(words.begin());
    words.emplace_back(option);
  }
  std::vector<std::string> commands;
  for (const CLI::App* command : app.get_subcommands({})) commands.push_back(command->get_name());
  const auto is_command = [&](const std::string& word) {
    return !app.get_subcommands([&](const CLI::App* command) { return command->check_name(word); }).empty();
  };
  if (!words.empty() && !words[0].starts_with('-') && !is_command(words[0])) {
    using namespace kernels::ops;
    refuse("unknown command ", quote(words[0]), ".", suggestion(words[0], commands), " The commands are ",
           join(commands), ".");
  }
  if (const auto command = std::ranges::find_if(words, is_command); command != words.end()) {
    std::rotate(words.begin(), command, command + 1);
  }
  return {words.rbegin(), words.rend()};
}

// A full disk or a closed descriptor may show only when the buffer is written.
void finish_output() {
  errno = 0;
  if (std::cout.flush()) return;
  throw std::runtime_error(std::string("cannot write the output") +
                           (errno == 0 ? "" : std::string(": ") + std::strerror(errno)));
}

int run(int argc, char** argv) {
  CLI::App app("Inspects, tests and times the operators and plugins of libkernels.", "kernelctl");
  app.set_version_flag("--version", kernels_version());
  app.footer(
      "Plugins are found in kernels/plugins/ beside libkernels.so and in KERNELS_PLUGIN_PATH.\n"
      "`kernelctl help COMMAND` shows a command's options.");
  app.ignore_case();
  app.require_subcommand(0, 1);
  Query query;
  int exit_code = 0;
  add_queries(app, query);
  kernelctl::add_check_command(app, exit_code);
  CLI11_PARSE(app, reversed_arguments(app, argc, argv));
  if (app.get_subcommands().empty()) std::cout << app.help();
  return exit_code;
}

}  // namespace

int main(int argc, char** argv) {
  try {
    const int exit_code = run(argc, argv);
    finish_output();
    return exit_code;
  } catch (const std::exception& error) {
    std::cerr << "kernelctl: " << error.what() << '\n';
    return 1;
  }
}
