// The parent process of `kernelctl check`: it follows the worker, starts another after a crash, and reports.
#include <unistd.h>

#include <cerrno>
#include <iomanip>
#include <iostream>
#include <nlohmann/json.hpp>
#include "check_child.hpp"
#include "check_request.hpp"
#include "report.hpp"

namespace kernelctl {
namespace {

using kernels::conformance::Outcome;
using kernels::conformance::Tally;
using nlohmann::json;

std::string shell_word(const std::string& text) {
  const char* plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+./:@";
  if (!text.empty() && text.find_first_not_of(plain) == std::string::npos) return text;
  std::string quoted = "'";
  for (const char letter : text) quoted += letter == '\'' ? "'\\''" : std::string(1, letter);
  return quoted + "'";
}

class CheckReport {
 public:
  explicit CheckReport(const CheckRequest& request)
      : request_(request), shows_progress_(!request.json && isatty(STDERR_FILENO) != 0) {}

  // Follows one worker to its end. Returns false if another must take up the remaining cases.
  bool follow(Child& worker) {
    while (const std::optional<std::string> line = worker.read_line(request_.timeout_seconds)) {
      const json event = json::parse(*line, nullptr, false);
      const std::string kind = event.is_object() ? event.value("event", "") : "";
      if (kind == "suites" && suites_.empty()) begin(event);
      if (kind == "case") begin_case(event);
      if (kind == "verdict") {
        note_gradient(event["gradient_checked"], event["gradient_unchecked"]);
        end_case(event["outcome"], event["message"], event["kernels"]);
      }
      if (kind == "restart") return false;
      if (kind == "error") error_ = event["message"];
      if (kind == "error" || kind == "done") return true;
    }
    const std::string ending = worker.stop();
    const std::string finding = worker.hung()
                                    ? "hang: no answer in " + std::to_string(request_.timeout_seconds) + " s"
                                    : "crash: " + ending;
    if (current_.is_null()) {
      current_ = {{"call", suites_.empty() ? "loading and probing the plugins" : "between two cases"},
                  {"replay", json::array()}};
      add_failure(finding, "");
      return true;
    }
    tallies_[suite_].abandoned = worker.hung();
    end_case(Outcome::failed, finding, "");
    return false;
  }

  const std::vector<Tally>& tallies() const { return tallies_; }

  int finish() {
    close_suites_before(suites_.size());
    Tally total;
    for (const Tally& tally : tallies_) {
      total.passed += tally.passed;
      total.declined += tally.declined;
      total.idle += tally.idle;
    }
    if (error_.empty() && failures_.empty() && total.passed == 0) {
      error_ = total.declined + total.idle > 0
                   ? "nothing could be checked: every case was declined; --large draws bigger ones"
               : !skipped_.empty() ? "no kernel that matches can run here"
                                   : "no kernel matches; `kernelctl list` shows what there is";
    }
    if (request_.json) {
      json report{{"passed", total.passed}, {"declined", total.declined}, {"failed", failures_.size()},
                  {"suites", suites_},      {"failures", failures_},      {"skipped", skipped_}};
      if (!error_.empty()) report["error"] = error_;
      std::cout << report.dump(2, ' ', false, json::error_handler_t::replace) << '\n';
    } else if (!suites_.empty() || !failures_.empty()) {
      print("\n" + std::to_string(total.passed) + " passed, " + std::to_string(total.declined) +
            " declined, " + std::to_string(failures_.size()) + " failed");
    }
    if (!error_.empty()) std::cerr << "kernelctl check: " << printable(error_) << '\n';
    return !failures_.empty() ? 1 : error_.empty() ? 0 : 2;
  }

 private:
  std::string title(size_t suite) const {
    const json& entry = suites_[suite];
    const std::string kind = entry.contains("op") ? "op" : "kernel";
    return printable(entry.value("backend", "") + "  " + kind + ' ' + entry.value(kind, ""));
  }

  void print(const std::string& line) const {
    if (request_.json) return;
    if (shows_progress_) std::cerr << "\r\033[K";
    std::cout << line << '\n' << std::flush;
  }

  void begin(const json& event) {
    suites_ = event["suites"];
    skipped_ = event["skipped"];
    tallies_.resize(suites_.size());
    last_reasons_.resize(suites_.size());
    for (size_t i = 0; i < suites_.size(); ++i) title_width_ = std::max(title_width_, title(i).size());
    for (const auto& [backend, reason] : skipped_.items()) {
      print(printable(backend + "  skipped: " + reason.get<std::string>()));
    }
  }

  void begin_case(const json& event) {
    current_ = event;
    close_suites_before(event["suite"]);
  }

  // A suite keeps the reason why a gradient was not checked only until one is.
  void note_gradient(bool checked, const std::string& reason) {
    json& suite = suites_[suite_];
    if (checked) {
      suite["gradients_checked"] = suite.value("gradients_checked", 0) + 1;
      suite.erase("gradient_unchecked");
    } else if (!reason.empty() && !suite.contains("gradients_checked")) {
      suite["gradient_unchecked"] = reason;
    }
  }

  void end_case(Outcome outcome, const std::string& message, const std::string& kernels) {
    Tally& tally = tallies_[suite_];
    tally.add(outcome);
    const bool replays = request_.selection.index.has_value();
    if (outcome == Outcome::failed) {
      add_failure(message, kernels);
    } else if (replays || (request_.verbose && outcome == Outcome::passed)) {
      print(printable((outcome == Outcome::passed ? "passed " : "declined ") + current_.value("call", "")));
      print("  " + printable(outcome == Outcome::passed ? kernels : message));
    }
    if (outcome == Outcome::declined || last_reasons_[suite_].empty()) last_reasons_[suite_] = message;
    if (shows_progress_ && (outcome == Outcome::passed || outcome == Outcome::failed)) {
      std::cerr << "\r\033[K[" << suite_ + 1 << '/' << suites_.size() << "] " << title(suite_) << ": "
                << tally.passed << " passed";
    }
    current_ = nullptr;
  }

  void add_failure(const std::string& finding, const std::string& kernels) {
    std::string replay = shell_word(program_invocation_name) + " check";
    if (!request_.plugin_path.empty()) replay += ' ' + shell_word(request_.plugin_path);
    for (const json& argument : current_["replay"]) replay += ' ' + shell_word(argument);
    failures_.push_back(
        {{"finding", finding}, {"call", current_["call"]}, {"kernels", kernels}, {"replay", replay}});
    print("FAILED " + printable(finding));
    print("  call:    " + printable(current_["call"]));
    if (!kernels.empty()) print("  kernels: " + printable(kernels));
    print("  replay:  " + printable(replay));
  }

  void close_suites_before(size_t next) {
    for (; suite_ < next; ++suite_) {
      const Tally& tally = tallies_[suite_];
      suites_[suite_].update({{"passed", tally.passed},
                              {"declined", tally.declined},
                              {"idle", tally.idle},
                              {"failed", tally.failed}});
      std::ostringstream line;
      line << std::left << std::setw(static_cast<int>(title_width_)) << title(suite_) << std::right
           << std::setw(7) << tally.passed << " passed" << std::setw(7) << tally.declined << " declined";
      if (tally.failed > 0) line << "  " << tally.failed << " FAILED";
      if (tally.drawn() > 0 && tally.passed + tally.failed == 0) {
        line << "  not reached: " << printable(last_reasons_[suite_]);
      }
      const json& suite = suites_[suite_];
      if (suite.contains("gradients_checked"))
        line << "  " << suite["gradients_checked"] << " by finite differences";
      if (suite.contains("gradient_unchecked")) {
        line << "  gradient not checked: " << printable(suite["gradient_unchecked"]);
      }
      if (tally.drawn() > 0) print(line.str());
    }
  }

  const CheckRequest& request_;
  bool shows_progress_;
  json suites_ = json::array();
  json skipped_ = json::object();
  json failures_ = json::array();
  json current_;  // the case that is running
  std::vector<Tally> tallies_;
  std::vector<std::string> last_reasons_;
  size_t suite_ = 0;
  size_t title_width_ = 0;
  std::string error_;
};

}  // namespace

int run_check(const CheckRequest& request) {
  CheckReport report(request);
  for (bool over = false; !over;) {
    Child worker([&](int descriptor) { run_check_worker(request, report.tallies(), descriptor); });
    over = report.follow(worker);
  }
  return report.finish();
}

}  // namespace kernelctl
