// What the unit tests share.
#include "support.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>
#include <thread>

namespace tilemul::test {

testing::AssertionResult mentions(std::string_view text, std::initializer_list<std::string_view> fragments) {
  for (const std::string_view fragment : fragments) {
    if (text.find(fragment) == std::string_view::npos) {
      return testing::AssertionFailure() << '"' << fragment << "\" is missing from: " << text;
    }
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult refuses(const std::function<void()>& action, ErrorCode code,
                                 std::initializer_list<std::string_view> fragments) {
  try {
    action();
  } catch (const Error& error) {
    if (error.code() == code) return mentions(error.what(), fragments);
    return testing::AssertionFailure()
           << "the code is " << static_cast<int>(error.code()) << ": " << error.what();
  }
  return testing::AssertionFailure() << "it was accepted";
}

void* address(int region, std::int64_t offset_bytes) {
  return reinterpret_cast<void*>((std::int64_t{region + 1} << 44) + offset_bytes);  // NOLINT(*-no-int-to-ptr)
}

bool succeeds_in_children(int count, const std::function<bool(int)>& work) {
  std::vector<pid_t> children(static_cast<std::size_t>(count));
  for (int index = 0; pid_t & child : children) {
    child = fork();
    if (child == 0) {
      constexpr unsigned patience_seconds = 60;
      alarm(patience_seconds);
      // An exception must not carry the child back into the list of tests.
      _exit([&]() noexcept { return work(index); }() ? 0 : 1);
    }
    ++index;
  }
  int successes = 0;
  for (const pid_t child : children) {
    int status = -1;
    if (child > 0 && waitpid(child, &status, 0) == child && status == 0) ++successes;
  }
  return successes == count;
}

TemporaryFolder::TemporaryFolder() : path_(testing::TempDir() + "tilemul-XXXXXX") {
  if (mkdtemp(path_.data()) == nullptr) throw std::runtime_error("cannot make " + path_);
}

TemporaryFolder::~TemporaryFolder() { std::filesystem::remove_all(path_); }

void on_threads(int count, const std::function<void(int)>& work) {
  std::vector<std::jthread> threads;
  threads.reserve(static_cast<std::size_t>(count));
  for (int index = 0; index < count; ++index) threads.emplace_back(work, index);
}

}  // namespace tilemul::test
