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

bool succeeds_in_child(const std::function<bool()>& work) {
  const pid_t child = fork();
  if (child == 0) {
    constexpr unsigned patience_seconds = 60;
    alarm(patience_seconds);
    // An exception must not carry the child back into the list of tests.
    _exit([&work]() noexcept { return work(); }() ? 0 : 1);
  }
  int status = -1;
  return child > 0 && waitpid(child, &status, 0) == child && status == 0;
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
