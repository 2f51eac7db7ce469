#include "platform/default_threads.hpp"

#include <catch2/catch_test_macros.hpp>

#include "fake_files.hpp"
#include "platform/cpu_quota.hpp"

namespace kernels::cpu {
namespace {

// The quota of a process that sees these files.
std::optional<int> quota_in(const std::string& groups, const std::string& mounts,
                            std::map<std::string, std::string> files) {
  files["proc/self/cgroup"] = groups;
  files["proc/self/mountinfo"] = "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n" + mounts;
  return cpu_quota(FakeFiles(files).root);
}

constexpr const char* kMountV2 = "30 22 0:26 / /cg rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate";

TEST_CASE("a cgroup v2 quota is rounded up to whole CPUs") {
  const auto quota = [](const char* limit) { return quota_in("0::/", kMountV2, {{"cg/cpu.max", limit}}); };
  CHECK(quota("200000 100000") == 2);
  CHECK(quota("250000 100000") == 3);
  CHECK(quota("1000 100000") == 1);
  CHECK(quota("200000 50000") == 4);
  CHECK(quota("9223372036854775807 1") == std::numeric_limits<int>::max());
  for (const char* none : {"max 100000", "", "200000", "200000 0", "many few"}) CHECK(!quota(none));
}

TEST_CASE("the smallest quota of a group and its ancestors counts") {
  const auto quota = [](const char* outer, const char* inner) {
    return quota_in("0::/pods/a:b/app", kMountV2,
                    {{"cg/pods/cpu.max", outer},
                     {"cg/pods/a:b/app/cpu.max", inner},
                     {"cg/pods/other/cpu.max", "1 1"},
                     {"cg/pods/a:b/app/child/cpu.max", "1 1"}});
  };
  CHECK(quota("300000 100000", "max 100000") == 3);
  CHECK(quota("300000 100000", "500000 100000") == 3);
  CHECK(quota("300000 100000", "200000 100000") == 2);
  CHECK(!quota("max 100000", "max 100000"));
}

TEST_CASE("a cgroup v1 quota is read from the hierarchy that has the CPU controller") {
  const auto quota = [](const std::string& top, const std::string& folder, const char* limit) {
    return quota_in("5:cpuset:/elsewhere\n4:cpu,cpuacct:/docker/1f\n0::/",
                    "31 22 0:27 / /set rw - cgroup cgroup rw,cpuset\n32 22 0:28 " + top +
                        " /my\\040cpu rw - cgroup cgroup rw,cpu,cpuacct\n" + kMountV2,
                    {{folder + "/cpu.cfs_quota_us", limit},
                     {folder + "/cpu.cfs_period_us", "100000"},
                     {"set/cpu.cfs_quota_us", "1"},
                     {"set/cpu.cfs_period_us", "1"}});
  };
  CHECK(quota("/", "my cpu/docker/1f", "400000") == 4);
  CHECK(quota("/", "my cpu/docker", "400000") == 4);
  CHECK(quota("/docker/1f", "my cpu", "150000") == 2);
  CHECK(quota("/docker", "my cpu/1f", "150000") == 2);
  CHECK(!quota("/", "my cpu/docker/1f", "-1"));
  CHECK(!quota("/docker/1", "my cpu", "150000"));
}

TEST_CASE("groups that cannot be seen give no quota") {
  CHECK(!cpu_quota("/nonexistent"));
  CHECK(!quota_in("0::/../other", kMountV2, {{"cg/cpu.max", "1 1"}}));
  CHECK(!quota_in("nonsense", kMountV2, {{"cg/cpu.max", "1 1"}}));
  CHECK(!quota_in("0::/", "- cgroup2\n\n30 22 0:26 / /cg rw -", {{"cg/cpu.max", "1 1"}}));
}

TEST_CASE("the default thread count follows a quota, unless the host has chosen one") {
  const int cpus = omp_get_num_procs();
  if (cpus == 1) SKIP("no quota is below one CPU");
  const int usual = omp_get_max_threads();
  omp_set_num_threads(cpus);  // what OpenMP starts with
  unsetenv("OMP_NUM_THREADS");
  CHECK(DefaultThreads(std::nullopt).get() == cpus);
  CHECK(DefaultThreads(cpus + 1).get() == cpus);
  const DefaultThreads limited(1);
  CHECK(limited.get() == 1);

  setenv("OMP_NUM_THREADS", std::to_string(cpus).c_str(), 1);
  CHECK(DefaultThreads(1).get() == cpus);
  setenv("OMP_NUM_THREADS", "", 1);
  CHECK(DefaultThreads(1).get() == 1);

  omp_set_num_threads(cpus + 1);
  CHECK(limited.get() == cpus + 1);
  omp_set_num_threads(usual);
}

}  // namespace
}  // namespace kernels::cpu
