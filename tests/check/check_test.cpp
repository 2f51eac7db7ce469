// `kernelctl check`, run as a user runs it, on plugins with known faults.
#include <sys/wait.h>

#include <catch2/catch_test_macros.hpp>
#include <cstdio>
#include <map>
#include <nlohmann/json.hpp>

namespace {

using nlohmann::json;

struct Result {
  int status;
  std::string output;

  json report() const { return json::parse(output); }
  bool says(const std::string& text) const { return output.find(text) != std::string::npos; }
};

Result shell(const std::string& command) {
  // NOLINTNEXTLINE(bugprone-command-processor): a replay command must work as it is pasted into a shell.
  FILE* pipe = popen(("ulimit -c 0; " + command).c_str(), "r");
  REQUIRE(pipe != nullptr);
  std::string output;
  for (int letter = std::fgetc(pipe); letter != EOF; letter = std::fgetc(pipe)) {
    output += static_cast<char>(letter);
  }
  const int status = pclose(pipe);
  UNSCOPED_INFO(command << '\n' << output);
  return {WEXITSTATUS(status), output};
}

std::string check(const std::string& plugin, const std::string& arguments) {
  return "'" KERNELCTL "' check '" PLUGIN_FOLDER "/libkernels_check_" + plugin + ".so' " + arguments;
}

Result with_json(const std::string& command) { return shell(command + " --json 2>/dev/null"); }

// A sanitizer turns a crash into an exit, so only the start of a finding is certain.
bool finds(const json& failure, const std::string& start) {
  return failure.value("finding", "").starts_with(start);
}

TEST_CASE("Each fault is found, and its command replays it") {
  const std::map<std::string, std::string> findings{
      {"off_by_one", "wrong result: x_grad["},
      {"overrun", "overrun: a write 0 bytes past the end of x_grad"},
      {"underrun", "overrun: a write 4 bytes before x_grad"},
      {"workspace_overrun", "overrun: a write 0 bytes past the end of the workspace"},
      {"overread", "crash"},
      {"unwritten", "unwritten output: x_grad["},
      {"changed_input", "changed input: out_grad"},
      {"reads_garbage", ""},
      {"trusts_indices", "bad index"},
      {"race", "race"},
      {"it*", "error"},
      {"crash", "crash"},
  };
  for (const auto& [fault, finding] : findings) {
    INFO(fault);
    const Result result =
        with_json(check("faulty", "--op unpool_grad --cases 100 --kernel 'faulty." + fault + "'"));
    REQUIRE(result.status == 1);
    // Where the runtime packs a tensor, a stray write lands in the workspace and shows in another way.
    const json failures = result.report()["failures"];
    const auto found = std::ranges::find_if(
        failures, [&, &start = finding](const json& failure) { return finds(failure, start); });
    REQUIRE(found != failures.end());
    const Result replayed = with_json(found->at("replay"));
    REQUIRE(replayed.status == 1);
    CHECK(replayed.report()["failed"] == 1);
    CHECK(replayed.report()["failures"][0]["call"] == found->at("call"));
    CHECK(finds(replayed.report()["failures"][0], finding));
  }
}

TEST_CASE("A whole plugin is checked: shadowed kernels too, and past a crash and a hang") {
  const Result result = with_json(check("faulty", "--op unpool_grad --cases 10 --timeout 3"));
  CHECK(result.status == 1);
  const json report = result.report();
  std::map<std::string, json> suites;
  for (const json& suite : report["suites"]) suites[suite.value("op", suite.value("kernel", ""))] = suite;
  CHECK(suites.size() == 16);
  CHECK(suites["unpool_grad"]["passed"] == 10);
  CHECK(suites["faulty.crash"]["failed"] == 3);
  CHECK(suites["hang"]["failed"] == 1);
  CHECK(result.says("hang: no answer in 3 s"));
  CHECK(suites["sound"]["passed"] == 10);
  CHECK(suites["declines"]["passed"] == 0);
  CHECK(suites["declines"]["failed"] == 0);
  CHECK(suites["declines"]["declined"] > 0);
}

TEST_CASE("Only a case in which a kernel under test has run can pass") {
  const Result result = shell(check("device", "--op pool2d 2>&1"));
  CHECK(result.status == 2);
  CHECK(result.says("nothing could be checked"));
  CHECK(result.says("\n0 passed"));
  const Result verbose =
      shell(check("device", "--op strided_slice --kernel boxed.sound --cases 100 --verbose"));
  CHECK(verbose.status == 0);
  CHECK(!verbose.says("nothing to compute"));
}

TEST_CASE("A kernel that reads a run-time attribute from its problem fails") {
  const Result result = shell(check("rules", "--op update --kernel reads_problem"));
  CHECK(result.status == 1);
  CHECK(result.says("factor is a run-time attribute"));
}

TEST_CASE("A sound kernel passes") {
  const Result result = shell(check("faulty", "--kernel sound --cases 150 2>/dev/null"));
  CHECK(result.status == 0);
  CHECK(result.says("150 passed"));
  CHECK(result.says(" 0 failed"));
  CHECK(!result.says("what a plugin prints"));
}

// Whether the kernel passes as it is usually checked, and fails under the flag in a way that replays.
void expect_only_under(const std::string& flag, const std::string& arguments, const std::string& finding,
                       const std::string& plugin = "inexact") {
  INFO(arguments);
  CHECK(with_json(check(plugin, arguments)).status == 0);
  const Result result = with_json(check(plugin, arguments + ' ' + flag));
  REQUIRE(result.status == 1);
  const json failures = result.report()["failures"];
  const auto has_finding = [&](const json& failure) {
    return failure.value("finding", "").find(finding) != std::string::npos;
  };
  const auto found = std::ranges::find_if(failures, has_finding);
  REQUIRE(found != failures.end());
  CHECK(found->at("replay").get<std::string>().ends_with(flag));
  CHECK(has_finding(with_json(found->at("replay")).report()["failures"][0]));
}

TEST_CASE("Each rule of the accuracy contract is checked under --strict, and only there") {
  const auto expect = [](const std::string& kernel, const std::string& op, const std::string& finding) {
    expect_only_under("--strict", "--kernel " + kernel + " --op " + op, finding);
  };
  expect("reruns_everything", "conv2d", "has huge values that its terms do not hold");
  expect("reruns_everything", "conv2d", "has NaNs or infinities that its terms do not hold");
  expect("shares_error", "conv2d", "wrong result: out[");
  expect("long_float_sums", "conv2d_grad", "wrong result");
  expect("multiplies_padding", "conv2d", "once filter has NaNs or infinities");
  expect("multiplies_padding", "conv2d_grad", "wrong result: filter_grad[");
  expect("flushes", "conv2d", "is 0, expected");
  CHECK(with_json(check("inexact", "--kernel sound --strict --cases 20")).status == 0);
}

TEST_CASE("Allowing Winograd gives up a result's own bound, but not the rule on padding") {
  const std::string flags = "--op conv2d --strict --allow-winograd --kernel ";
  CHECK(with_json(check("inexact", flags + "shares_error")).status == 0);
  const Result result = with_json(check("inexact", flags + "multiplies_padding"));
  REQUIRE(result.status == 1);
  CHECK(result.says("Winograd allowed"));
  CHECK(result.says("--strict --allow-winograd"));
}

// Skips under AddressSanitizer, whose allocator has garbage of its own and ignores M_PERTURB.
TEST_CASE("Fresh memory holds garbage under --corners") {
#ifdef __SANITIZE_ADDRESS__
  SKIP("malloc is not glibc's");
#endif
  expect_only_under("--corners", "--op conv2d --cases 4 --kernel trusts_malloc", "nan, expected");
  expect_only_under("--corners", "--op conv2d --cases 4 --kernel trusts_allocator", "nan, expected");
  CHECK(with_json(check("inexact", "--kernel sound --corners")).status == 0);
}

TEST_CASE("A device is checked through its own copies") {
  const Result sound = with_json(check("device", "--kernel boxed.sound"));
  CHECK(sound.status == 0);
  CHECK(sound.report()["passed"] == 40);
  CHECK(with_json(check("device", "--kernel boxed.sound --corners")).report()["passed"] == 40);
  const Result faulty = with_json(check("device", "--op strided_slice --kernel boxed.overrun"));
  CHECK(faulty.status == 1);
  CHECK(faulty.says("past the end of out"));
}

TEST_CASE("An op that a plugin defines is checked without a reference") {
  const Result result = with_json(check("faulty", "--op twice"));
  CHECK(result.status == 1);
  CHECK(result.report()["passed"] >= 80);
  CHECK(result.says("unwritten output: out["));
  CHECK(result.says("wrong result: out["));
  CHECK(with_json(check("faulty", "--kernel twice.sound")).status == 0);
}

TEST_CASE("Right gradients pass finite differences, at kinks and in any precision") {
  const Result result = with_json(check("gradient", "--op '*_grad' --cases 12"));
  CHECK(result.status == 0);
  const json suites = result.report()["suites"];
  CHECK(suites.size() == 3 * 7);
  for (const json& suite : suites) CHECK(suite["gradients_checked"] >= 10);
}

TEST_CASE("A wrong gradient is found, unless that check is turned off") {
  const std::string wrong = "WRONG_GRADIENTS=1 ";
  const std::map<std::string, std::string> findings{
      {"--op log_grad --backend brain", "x_grad["},
      {"--op log_grad --backend all --dtype bfloat16", "x_grad["},
      {"--op relu_grad --backend single", "x_grad["},
      {"--op softmax_grad --backend single", "x_grad["},
      {"--op maximum_grad --backend all --dtype float64", "x_grad["},
      {"--op product_grad --backend single", "b_grad["},
  };
  for (const auto& [arguments, element] : findings) {
    INFO(arguments);
    const Result result = with_json(wrong + check("gradient", arguments));
    REQUIRE(result.status == 1);
    const json failure = result.report()["failures"][0];
    CHECK(finds(failure, "wrong gradient: " + element));
    CHECK(with_json(wrong + failure.value("replay", "")).report()["failures"][0]["finding"] ==
          failure["finding"]);
    CHECK(with_json(wrong + check("gradient", arguments + " --cases 3 --no-gradients")).status == 0);
  }
}

TEST_CASE("A gradient whose tensors have other names is reported as not checked") {
  const std::string command = check("gradient", "--op odd_backward --backend single --cases 3");
  const Result result = shell(command);
  CHECK(result.status == 0);
  CHECK(result.says("gradient not checked: the input dy matches no tensor of odd"));
  CHECK(with_json(command).report()["suites"][0]["gradient_unchecked"] ==
        "the input dy matches no tensor of odd");
}

TEST_CASE("The cases of a plugin's op cover all that its rules allow") {
  CHECK(with_json(check("rules", "--kernel sound --strict")).report()["passed"] == 80);
  const std::map<std::string, std::string> findings{
      {"clears_first", "not in place: with out in the memory of x"},
      {"stale", "stale attribute"},
      {"narrow_step", "wrong result: out["},
      {"narrow_count", "wrong result: count["},
      {"skips_empty", "unwritten output: count["},
  };
  for (const auto& [kernel, finding] : findings) {
    INFO(kernel);
    const Result result = with_json(check("rules", "--cases 100 --kernel " + kernel));
    REQUIRE(result.status == 1);
    CHECK(finds(result.report()["failures"][0], finding));
  }
}

TEST_CASE("An op that only lowers is checked") {
  const auto on_reference = [](const std::string& op) {
    return with_json(check("rules", "--backend reference --strict --cases 10 --op " + op));
  };
  for (const char* op : {"residual", "sum_of_16"}) {
    const Result result = on_reference(op);
    CHECK(result.status == 0);
    CHECK(result.report()["passed"] == 10);
  }
  CHECK(on_reference("careless_sum").says("not in place: with out in the memory of p"));
}

TEST_CASE("A lent pool and a shared filter are tried under --strict") {
  expect_only_under("--strict", "--kernel task_order", "task order", "rules");
  expect_only_under("--strict", "--kernel keeps_pointer", "shared filter is overwritten", "rules");
}

TEST_CASE("A crash while loading is a finding") {
  const Result result = with_json(check("crashing", ""));
  CHECK(result.status == 1);
  CHECK(finds(result.report()["failures"][0], "crash"));
}

TEST_CASE("A run that checks nothing does not pass") {
  const std::map<std::string, std::string> reasons{
      {check("missing", ""), "libkernels_check_missing.so"},
      {check("faulty", "--op 'conv*'"), "no kernel matches"},
      {check("faulty", "--backend nowhere"), "nowhere"},
      {check("faulty", "--op unpool_grad --kernel declines"), "declined"},
  };
  for (const auto& [command, reason] : reasons) {
    const Result result = shell(command + " 2>&1");
    CHECK(result.status == 2);
    CHECK(result.says(reason));
  }
}

}  // namespace
