// Registers each test for each target with GoogleTest, and reports what its jobs found.
#include "conformance/suite.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <charconv>
#include <cstdio>
#include <deque>

#include "conformance/runner.hpp"
#include "core/text.hpp"

namespace tilemul::conformance {
namespace {

constexpr std::size_t failures_shown = 12;

// The tests of one target.
class Schedule {
 public:
  Schedule(Target target, unsigned workers) : target_(std::move(target)), workers_(workers) {}

  void add(const Test& test);

  // The first test to run starts all that the filter selects.
  Outcome run(const std::string& name) {
    if (!runner_) runner_.emplace(target_, workers_);
    if (!runner_->is_started(name)) {
      for (const auto& [test, info] : tests_) {
        if (info->should_run()) runner_->start(test);
      }
    }
    return runner_->finish(name);
  }

 private:
  Target target_;
  unsigned workers_;
  std::vector<std::pair<Test, const testing::TestInfo*>> tests_;
  std::optional<Runner> runner_;
};

class ScheduledTest : public testing::Test {
 public:
  ScheduledTest(Schedule& schedule, std::string name) : schedule_(schedule), name_(std::move(name)) {}

  void TestBody() override {
    const Outcome outcome = schedule_.run(name_);
    for (std::size_t i = 0; i < std::min(outcome.failures.size(), failures_shown); ++i) {
      ADD_FAILURE() << outcome.failures[i];
    }
    std::puts(concat("             ", outcome.summary()).c_str());
    std::fflush(stdout);
    if (outcome.failures.empty() && outcome.passed == 0) GTEST_SKIP();
  }

 private:
  Schedule& schedule_;
  std::string name_;
};

void Schedule::add(const Test& test) {
  const auto make = [this, name = test.name] { return new ScheduledTest(*this, name); };
  tests_.emplace_back(test, testing::RegisterTest(target_.name.c_str(), test.name, nullptr, nullptr, __FILE__,
                                                  __LINE__, make));
}

}  // namespace

int run_suite(int argc, char** argv, const std::vector<Target>& targets) {
  testing::InitGoogleTest(&argc, argv);
  unsigned workers = default_workers();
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
