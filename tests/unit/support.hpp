// What the unit tests share.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <initializer_list>
#include <string_view>

#include "tilemul/tilemul.hpp"

// The statement throws an Error with this code, whose message has each of the strings that follow.
#define EXPECT_REFUSED(statement, code, ...)                                                              \
  EXPECT_TRUE(::tilemul::test::refuses([&] { static_cast<void>(statement); }, ::tilemul::ErrorCode::code, \
                                       {__VA_ARGS__}))

namespace tilemul::test {

testing::AssertionResult refuses(const std::function<void()>& action, ErrorCode code,
                                 std::initializer_list<std::string_view> fragments);

testing::AssertionResult mentions(std::string_view text, std::initializer_list<std::string_view> fragments);

// An address with no memory behind it, for calls that touch no element. Regions lie far apart.
void* address(int region, std::int64_t offset_bytes = 0);

// Of dense operands.
inline DType result_dtype(DType a, DType b) {
  return result_dtype(View(nullptr, a, {0}, Device::cpu()), View(nullptr, b, {0}, Device::cpu()));
}

// Whether `work` returns true in each of several forked children. One that hangs is ended, and counts as
// false.
bool succeeds_in_children(int count, const std::function<bool(int)>& work);
inline bool succeeds_in_child(const std::function<bool()>& work) {
  return succeeds_in_children(1, [&](int /*index*/) { return work(); });
}

// An empty folder, which is removed with all that is in it.
class TemporaryFolder {
 public:
  TemporaryFolder();
  ~TemporaryFolder();

  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;

  [[nodiscard]] std::string operator/(std::string_view name) const { return path_ + '/' + std::string(name); }

 private:
  std::string path_;
};

// Runs work(0) to work(count - 1), each on its own thread, and waits for them all.
void on_threads(int count, const std::function<void(int)>& work);

}  // namespace tilemul::test
