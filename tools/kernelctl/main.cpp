#include <CLI/CLI.hpp>
#include "check.hpp"

int main(int argc, char** argv) {
  CLI::App app("Inspects and tests the operators and plugins of libkernels");
  app.require_subcommand(1);
  int exit_code = 0;
  kernelctl::add_check_command(app, exit_code);
  CLI11_PARSE(app, argc, argv);
  return exit_code;
}
