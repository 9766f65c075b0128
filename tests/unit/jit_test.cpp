// The cache of compiled kernels: its key, and all that can go wrong with a shared folder.
#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <latch>
#include <set>
#include <thread>

#include "jit/cache.hpp"
#include "jit/disk_store.hpp"
#include "jit/sha256.hpp"
#include "support.hpp"

namespace tilemul::jit {
namespace {

namespace fs = std::filesystem;
using test::on_threads;
using test::succeeds_in_child;

TEST(Sha256, GivesThePublishedDigests) {
  EXPECT_EQ(sha256(""), "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855");
  EXPECT_EQ(sha256("abc"), "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
  EXPECT_EQ(sha256("abcdbcdecdefdefgefghfghighijhijkijkljklmklmnlmnomnopnopq"),
            "248d6a61d20638b8e5c026930c3e6039a33ce45964ff2167f6ecedd419db06c1");
  EXPECT_EQ(sha256(std::string(1'000'000, 'a')),
            "cdc76e5c9914fb9281a1c7e284d73e67f1809a48a497200e046d39ccc7112cd0");
}

TEST(Key, DependsOnEveryPartAndOnWhereItEnds) {
  const std::vector<Recipe> recipes = {
      {{"a", "b"}, {"-x"}, "nvrtc 13", "sm_90a"}, {{"a", "B"}, {"-x"}, "nvrtc 13", "sm_90a"},
      {{"ab", ""}, {"-x"}, "nvrtc 13", "sm_90a"}, {{"a"}, {"b", "-x"}, "nvrtc 13", "sm_90a"},
      {{"a", "b"}, {"-y"}, "nvrtc 13", "sm_90a"}, {{"a", "b"}, {"-x"}, "nvrtc 12", "sm_90a"},
      {{"a", "b"}, {"-x"}, "nvrtc 13", "sm_80"},  {{"a", "b"}, {"-x"}, "nvrtc 13s", "m_90a"}};
  std::set<std::string> keys;
  for (const Recipe& recipe : recipes) keys.insert(key_of(recipe));
  EXPECT_EQ(keys.size(), recipes.size());
  EXPECT_TRUE(keys.contains(key_of(Recipe(recipes[0]))));
}

const std::string key = "0123";
const std::string binary = std::string("line\n\0\xff", 7) + std::string(100'000, 'k');

class KernelCache : public testing::Test {
 protected:
  // As a new process would.
  [[nodiscard]] bool must_compile(const std::string& wanted = key) const {
    bool compiled = false;
    const auto compile = [&compiled] {
      compiled = true;
      return binary;
    };
    EXPECT_TRUE(*Cache().get(wanted, folder_, compile) == binary);
    return compiled;
  }

  [[nodiscard]] fs::path entry(const std::string& wanted = key) const {
    return folder_ + "/" + wanted + ".kernel";
  }
  [[nodiscard]] std::ptrdiff_t file_count() const {
    return std::distance(fs::directory_iterator(folder_), {});
  }

  test::TemporaryFolder root_;
  std::string folder_ = root_ / "nested/cache";
};

TEST_F(KernelCache, KeepsEntriesInAPrivateFolderThatMayMove) {
  EXPECT_TRUE(must_compile());
  EXPECT_FALSE(must_compile());
  EXPECT_EQ(fs::status(folder_).permissions(), fs::perms::owner_all);
  EXPECT_EQ(file_count(), 1);
  fs::rename(folder_, root_ / "moved");
  folder_ = root_ / "moved";
  EXPECT_FALSE(must_compile());
}

TEST_F(KernelCache, DamageIsAMissAndIsMended) {
  const auto overwrite = [this](std::streamoff place) { std::fstream(entry()).seekp(place).put('9'); };
  const std::vector<std::function<void()>> injuries = {
      [&] { fs::resize_file(entry(), 0); },
      [&] { fs::resize_file(entry(), 20); },
      [&] { fs::resize_file(entry(), fs::file_size(entry()) - 1); },
      [&] { fs::resize_file(entry(), fs::file_size(entry()) + 1); },
      [&] { fs::resize_file(entry(), std::uintmax_t{1} << 30); },
      [&] { overwrite(15); },  // The format's version.
      [&] { overwrite(5000); },
      [&] { fs::rename(entry("other"), entry()); },
      [&] { fs::permissions(entry(), fs::perms::others_write, fs::perm_options::add); },
      [&] { ASSERT_TRUE(fs::remove(entry()) && mkfifo(entry().c_str(), S_IRWXU) == 0); },
  };
  ASSERT_TRUE(must_compile() && must_compile("other"));
  for (std::size_t i = 0; i < injuries.size(); ++i) {
    injuries[i]();
    EXPECT_TRUE(must_compile()) << i;
    EXPECT_FALSE(must_compile()) << i;
  }
}

TEST_F(KernelCache, AFailedPublishStillGivesTheBinaryAndLeavesNoDraft) {
  ASSERT_TRUE(must_compile("other"));
  fs::create_directory(entry());
  EXPECT_TRUE(must_compile());
  EXPECT_EQ(file_count(), 2);
}

TEST_F(KernelCache, AReadOnlyFolderServesWhatItHolds) {
  ASSERT_TRUE(must_compile());
  fs::permissions(folder_, fs::perms::owner_write, fs::perm_options::remove);
  EXPECT_TRUE(succeeds_in_child([this] {
    // Root writes anywhere, unless it gives up its capabilities.
    __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> none{};
    syscall(SYS_capset, &header, none.data());
    return !must_compile() && must_compile("other") && must_compile("other") && !HasFailure();
  }));
  EXPECT_EQ(file_count(), 1);
  fs::permissions(folder_, fs::perms::owner_all);
}

TEST_F(KernelCache, AFolderThatCannotBeUsedIsNoError) {
  ASSERT_TRUE(must_compile());
  for (const std::string& unusable : {entry().string() + "/beneath a file", std::string()}) {
    folder_ = unusable;
    EXPECT_TRUE(must_compile());
    EXPECT_TRUE(must_compile());
  }
}

TEST_F(KernelCache, AFolderThatOthersMayWriteIsNeitherReadNorWritten) {
  ASSERT_TRUE(must_compile());
  for (const fs::perms others : {fs::perms::group_write, fs::perms::others_write}) {
    fs::permissions(folder_, fs::perms::owner_all | others);
    EXPECT_TRUE(must_compile() && must_compile("other"));
    EXPECT_EQ(file_count(), 1);
  }
}

TEST_F(KernelCache, AnotherUsersFolderIsNotRead) {
  ASSERT_TRUE(must_compile());
  if (chown(folder_.c_str(), geteuid() + 1, getegid()) != 0)
    GTEST_SKIP() << "only root can give a folder away";
  EXPECT_TRUE(must_compile());
}

TEST_F(KernelCache, RacingProcessesNeverExposePartOfAnEntry) {
  const auto write_and_read = [this] {
    static_cast<void>(must_compile());
    for (int round = 0; round < 4; ++round) {
      store_entry(folder_, key, binary);
      if (load_entry(folder_, key) != binary) return false;
    }
    return !HasFailure();
  };
  EXPECT_TRUE(test::succeeds_in_children(16, [&](int) { return write_and_read(); }));
  EXPECT_EQ(file_count(), 1);
}

TEST_F(KernelCache, AKilledCompilerBlocksNobody) {
  EXPECT_FALSE(succeeds_in_child([this] {
    return Cache().get(key, folder_, [] { return std::to_string(raise(SIGKILL)); }) != nullptr;
  }));
  EXPECT_TRUE(must_compile());
  EXPECT_FALSE(must_compile());
}

TEST_F(KernelCache, AWriterKilledMidwayLeavesOnlyADraftThatPruningSweepsUp) {
  EXPECT_FALSE(succeeds_in_child([this] {
    const rlimit half = {binary.size() / 2, binary.size() / 2};
    setrlimit(RLIMIT_FSIZE, &half);
    signal(SIGXFSZ, [](int) { raise(SIGKILL); });
    return must_compile();
  }));
  const fs::path draft = fs::directory_iterator(folder_)->path();
  ASSERT_EQ(fs::file_size(draft), binary.size() / 2);
  EXPECT_TRUE(must_compile());
  EXPECT_FALSE(must_compile());
  EXPECT_EQ(prune_folder(folder_, INT64_MAX).entries, 1);
  EXPECT_TRUE(fs::exists(draft));
  fs::last_write_time(draft, fs::last_write_time(draft) - std::chrono::hours(2));
  prune_folder(folder_, INT64_MAX);
  EXPECT_EQ(file_count(), 1);
}

TEST_F(KernelCache, ALimitDropsWhatWasUsedLeastRecentlyAndNoOtherFile) {
  int age = 10;
  for (const char* old : {"0a", "0b", "0c"}) {
    ASSERT_TRUE(must_compile(old));
    fs::last_write_time(entry(old), fs::last_write_time(entry(old)) - std::chrono::hours(age--));
  }
  std::ofstream(entry("notes")) << binary;
  EXPECT_FALSE(must_compile("0a"));
  const auto three = static_cast<std::int64_t>(3 * fs::file_size(entry("0a")));
  static_cast<void>(Cache().get(
      "0d", folder_, [] { return binary; }, three));
  EXPECT_FALSE(fs::exists(entry("0b")));
  EXPECT_EQ(prune_folder(folder_, three).bytes, three);
  EXPECT_EQ(prune_folder(folder_, 0).entries, 0);
  EXPECT_TRUE(fs::exists(entry("notes")));
}

TEST_F(KernelCache, ThreadsCompileOneKeyOnce) {
  Cache cache;
  std::atomic<int> compiles = 0;
  std::latch arrived(8);
  on_threads(8, [&](int) {
    arrived.count_down();
    const auto compile = [&] {
      arrived.wait();
      return std::to_string(++compiles);
    };
    EXPECT_EQ(*cache.get(key, "", compile), "1");
  });
}

TEST_F(KernelCache, ACompileHoldsUpNeitherOtherKeysNorAForkedChild) {
  Cache cache;
  std::latch started(1);
  std::latch may_finish(1);
  const std::jthread slow([&] {
    const auto compile = [&] {
      started.count_down();
      may_finish.wait();
      return "slow";
    };
    EXPECT_EQ(*cache.get(key, "", compile), "slow");
  });
  started.wait();
  const auto quick = [] { return "quick"; };
  EXPECT_EQ(*cache.get("other", "", quick), "quick");
  EXPECT_TRUE(succeeds_in_child([&] { return *cache.get(key, "", quick) == "quick"; }));
  may_finish.count_down();
}

TEST_F(KernelCache, AFailureIsNotRemembered) {
  Cache cache;
  const auto broken = []() -> std::string { throw Error(ErrorCode::compile_failed, "the log"); };
  EXPECT_REFUSED(cache.get(key, folder_, broken), compile_failed, "the log");
  EXPECT_EQ(*cache.get(key, folder_, [] { return "mended"; }), "mended");
  EXPECT_EQ(*cache.get(key, folder_, broken), "mended");
}

}  // namespace
}  // namespace tilemul::jit
