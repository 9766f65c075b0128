// Registers each test for each target with GoogleTest, and reports what its jobs found.
#include "conformance/suite.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdio>
#include <deque>

#include "conformance/cases/tests.hpp"
#include "core/text.hpp"

namespace tilemul::conformance {
namespace {

constexpr std::size_t failures_shown = 12;
constexpr unsigned most_default_workers = 32;  // Each may hold a compiler's worth of memory.

// The tests of one target.
class Schedule {
 public:
  Schedule(Target target, unsigned gpu_workers) : target_(std::move(target)), gpu_workers_(gpu_workers) {}

  void add(const Test& test);

  // The first test to run queues the jobs of all that the filter selects.
  Outcome run(std::size_t index) {
    // Cases on the CPU take turns, so that each has the library's threads to itself.
    if (!pool_) pool_.emplace(target_.device.kind == DeviceKind::cpu ? 1 : gpu_workers_);
    if (!entries_[index].exam) {
      for (std::size_t rank = 0; rank < entries_.size(); ++rank) start(rank);
    }
    Outcome outcome = entries_[index].exam->finish();
    entries_[index].exam.reset();
    return outcome;
  }

 private:
  struct Entry {
    Test test;
    const testing::TestInfo* info;
    std::unique_ptr<Exam> exam;
  };

  void start(std::size_t rank) {
    Entry& entry = entries_[rank];
    if (!entry.info->should_run() || entry.exam) return;
    entry.exam = std::make_unique<Exam>(target_, *pool_, rank);
    entry.exam->spawn([&entry] { entry.test.queue(*entry.exam); });
  }

  Target target_;
  unsigned gpu_workers_;
  std::vector<Entry> entries_;
  std::optional<Pool> pool_;
};

void report(Outcome outcome) {
  // After a fault, every job fails with the driver's one message. Those that name a case come first.
  std::ranges::stable_partition(
      outcome.failures, [](const std::string& text) { return text.find("case:") != std::string::npos; });
  for (std::size_t i = 0; i < std::min(outcome.failures.size(), failures_shown); ++i) {
    ADD_FAILURE() << outcome.failures[i];
  }
  const bool may_skip =
      std::string_view(testing::UnitTest::GetInstance()->current_test_info()->name()).starts_with("small_");
  if (outcome.failures.empty() && !may_skip) {
    EXPECT_GT(outcome.passed, outcome.refused) << "too little was run for a pass to mean anything";
  }
  std::string line =
      concat("             ", outcome.failures.size(), " failed, ", outcome.passed, " passed on ",
             outcome.kernels.size(), " kernel names, ", outcome.refused, " refused");
  if (outcome.largest_error_share > 0) {
    line += concat("; errors reach ", std::ceil(100 * outcome.largest_error_share), "% of their bound");
  }
  std::puts(line.c_str());
  std::fflush(stdout);
  if (may_skip && outcome.failures.empty() && outcome.refused > 0)
    GTEST_SKIP() << outcome.refused << " cases are not served";
}

class ScheduledTest : public testing::Test {
 public:
  ScheduledTest(Schedule& schedule, std::size_t index) : schedule_(schedule), index_(index) {}

  void TestBody() override { report(schedule_.run(index_)); }

 private:
  Schedule& schedule_;
  std::size_t index_;
};

void Schedule::add(const Test& test) {
  const auto make = [this, index = entries_.size()] { return new ScheduledTest(*this, index); };
  entries_.push_back(
      {test,
       testing::RegisterTest(target_.name.c_str(), test.name, nullptr, nullptr, __FILE__, __LINE__, make),
       {}});
}

std::vector<Test> tests_for(const Target& target) {
  std::vector<Test> tests;
  const auto add = [&](std::initializer_list<std::vector<Test> (*)()> subjects) {
    for (const auto subject : subjects) std::ranges::copy(subject(), std::back_inserter(tests));
  };
  // The small tier is made of GPU kernels' names and features.
  if (target.device.kind != DeviceKind::cpu) add({small_tests, small_format_tests});
  if (target.effort == Effort::small) return tests;
  add({shape_tests, extreme_tests, reproducibility_tests, kernel_tests, epilogue_tests});
  // Bad indices come last, since on a GPU a fault fails every later test too.
  add({scaled_tests, packed_tests, sparse_tests, list_tests, grouped_tests});
  return tests;
}

}  // namespace

int run_suite(int argc, char** argv, const std::vector<Target>& targets) {
  testing::InitGoogleTest(&argc, argv);
  unsigned workers = std::clamp(std::thread::hardware_concurrency(), 1U, most_default_workers);
  for (const std::string_view argument : std::span(argv + 1, argv + argc)) {
    constexpr std::string_view flag = "--workers=";
    if (!argument.starts_with(flag)) continue;
    const char* end = argument.data() + argument.size();
    if (std::from_chars(argument.data() + flag.size(), end, workers).ptr != end || argument == flag ||
        workers == 0) {
      std::puts(concat(argument, ": give a whole number above 0").c_str());
      return EXIT_FAILURE;
    }
  }
  std::deque<Schedule> schedules;
  std::string skipped;
  for (const Target& target : targets) {
    if (!target.absence.empty()) {
      skipped +=
          concat("Skipped ", tests_for(target).size(), " tests on ", target.name, ": ", target.absence, "\n");
      continue;
    }
    Schedule& schedule = schedules.emplace_back(target, workers);
    for (const Test& test : tests_for(target)) schedule.add(test);
  }
  const int status = RUN_ALL_TESTS();
  std::fputs(skipped.c_str(), stdout);
  return status;
}

}  // namespace tilemul::conformance
