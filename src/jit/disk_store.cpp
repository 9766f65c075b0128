// Everything is done relative to the open folder, so that the folder that was checked is the one that is
// used.
#include "jit/disk_store.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstdio>
#include <memory>
#include <system_error>
#include <vector>

#include "core/text.hpp"
#include "jit/sha256.hpp"

namespace tilemul::jit {
namespace {

constexpr int format_version = 1;
constexpr time_t draft_life_seconds = 3600;
constexpr off_t max_entry_bytes = off_t{1} << 28;

class Descriptor {
 public:
  Descriptor(int parent, const std::string& path, int flags)
      : number_(openat(parent, path.c_str(), flags | O_CLOEXEC, S_IRUSR | S_IWUSR)) {}
  ~Descriptor() {
    if (is_open()) close(number_);
  }

  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;

  [[nodiscard]] int number() const { return number_; }
  [[nodiscard]] bool is_open() const { return number_ >= 0; }

  // The size, if this is open and only we or root can have written it.
  [[nodiscard]] std::optional<off_t> trusted_size() const {
    struct stat status {};
    if (!is_open() || fstat(number_, &status) != 0) return std::nullopt;
    const bool is_ours = status.st_uid == geteuid() || status.st_uid == 0;
    if (!is_ours || (status.st_mode & (S_IWGRP | S_IWOTH)) != 0) return std::nullopt;
    return status.st_size;
  }

 private:
  int number_;
};

// read() and write() may do part of the work, or be interrupted.
template <class Call, class Byte>
bool transfer_all(Call call, const Descriptor& file, Byte* data, std::size_t bytes) {
  for (std::size_t done = 0; done < bytes;) {
    const ssize_t count = call(file.number(), data + done, bytes - done);
    if (count > 0) {
      done += static_cast<std::size_t>(count);
    } else if (count == 0 || errno != EINTR) {
      return false;
    }
  }
  return true;
}

void make_private_folders(const std::string& path) {
  for (std::size_t end = 0; end != std::string::npos;) {
    end = path.find('/', end + 1);
    mkdir(path.substr(0, end).c_str(), S_IRWXU);
  }
}

std::string header(const std::string& key, std::string_view binary) {
  return concat("tilemul-kernel ", format_version, ' ', key, ' ', sha256(binary), '\n');
}

struct StoredFile {
  std::string name;
  std::int64_t bytes;
  std::pair<time_t, long> used;
};

// Those whose names begin with a key, and so are ours.
std::vector<StoredFile> stored_files(const Descriptor& folder) {
  std::vector<StoredFile> files;
  const auto close_listing = [](DIR* open) { closedir(open); };
  const std::unique_ptr<DIR, decltype(close_listing)> listing(
      fdopendir(fcntl(folder.number(), F_DUPFD_CLOEXEC, 0)), close_listing);
  if (!listing) return files;
  while (const dirent* found = readdir(listing.get())) {  // NOLINT(concurrency-mt-unsafe)
    const std::string_view name = found->d_name;
    const std::size_t key_end = name.find_first_not_of("0123456789abcdef");
    struct stat status {};
    if (key_end > 0 && key_end == name.find('.') &&
        fstatat(folder.number(), found->d_name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
        S_ISREG(status.st_mode)) {
      files.push_back({std::string(name), status.st_size, {status.st_mtim.tv_sec, status.st_mtim.tv_nsec}});
    }
  }
  return files;
}

}  // namespace

std::optional<std::string> load_entry(const std::string& folder, const std::string& key,
                                      std::string_view suffix) {
  const Descriptor parent(AT_FDCWD, folder, O_RDONLY | O_DIRECTORY);
  if (!parent.trusted_size()) return std::nullopt;
  // Without O_NONBLOCK, a pipe in the entry's place would hang us.
  const Descriptor file(parent.number(), concat(key, suffix), O_RDONLY | O_NONBLOCK);
  const std::optional<off_t> size = file.trusted_size();
  if (!size || *size > max_entry_bytes) return std::nullopt;

  std::string content(static_cast<std::size_t>(*size), '\0');
  if (!transfer_all(read, file, content.data(), content.size())) return std::nullopt;
  const std::size_t line_end = content.find('\n');
  if (line_end == std::string::npos) return std::nullopt;
  std::string binary = content.substr(line_end + 1);
  if (!content.starts_with(header(key, binary))) return std::nullopt;
  futimens(file.number(), nullptr);  // Pruning goes by this time. Many mounts keep no time of access.
  return binary;
}

// There is no fsync(): an entry that a power cut tears fails its checksum.
void store_entry(const std::string& folder, const std::string& key, std::string_view binary,
                 std::string_view suffix) {
  make_private_folders(folder);
  const Descriptor parent(AT_FDCWD, folder, O_RDONLY | O_DIRECTORY);
  if (!parent.trusted_size()) return;

  // The time tells apart hosts and containers whose processes have one id. O_EXCL settles any tie.
  const auto now = std::chrono::system_clock::now().time_since_epoch().count();
  const std::string draft = concat(key, '.', getpid(), '.', now, ".draft");
  const std::string content = concat(header(key, binary), binary);
  bool written = false;
  {
    const Descriptor file(parent.number(), draft, O_WRONLY | O_CREAT | O_EXCL);
    if (!file.is_open()) return;
    written = transfer_all(write, file, content.data(), content.size());
  }
  if (!written ||
      renameat(parent.number(), draft.c_str(), parent.number(), concat(key, suffix).c_str()) != 0) {
    unlinkat(parent.number(), draft.c_str(), 0);
  }
}

void require_usable_folder(const std::string& folder) {
  if (folder.empty()) {
    fail(ErrorCode::invalid_argument,
         "the setting cache_dir is empty, so no kernel would be kept; name a folder");
  }
  make_private_folders(folder);
  const Descriptor parent(AT_FDCWD, folder, O_RDONLY | O_DIRECTORY);
  if (!parent.is_open() || faccessat(parent.number(), ".", W_OK, AT_EACCESS) != 0) {
    const std::string cause = std::generic_category().message(errno);
    fail(ErrorCode::invalid_argument, "cache_dir '", folder, "' cannot be written (", cause,
         "); name another folder");
  }
  if (!parent.trusted_size()) {
    fail(ErrorCode::invalid_argument, "cache_dir '", folder,
         "' is ignored, because another user owns it or may write to it; use chown and chmod go-w");
  }
}

// A reader that has opened an entry keeps it, and one that comes too late compiles.
FolderUsage prune_folder(const std::string& folder, std::int64_t limit_bytes) {
  const Descriptor parent(AT_FDCWD, folder, O_RDONLY | O_DIRECTORY);
  if (!parent.trusted_size()) return {};
  std::vector<StoredFile> files = stored_files(parent);
  std::ranges::sort(files, std::greater(), &StoredFile::used);
  const auto remove = [&parent](const StoredFile& file) {
    return unlinkat(parent.number(), file.name.c_str(), 0) == 0 || errno == ENOENT;
  };
  FolderUsage kept;
  std::int64_t seen_bytes = 0;
  for (const StoredFile& file : files) {
    if (file.name.ends_with(".draft") && file.used.first + draft_life_seconds < time(nullptr)) remove(file);
    if (!file.name.ends_with(kernel_entry)) continue;
    seen_bytes += file.bytes;
    if (seen_bytes > limit_bytes && remove(file)) continue;
    ++kept.entries;
    kept.bytes += file.bytes;
  }
  return kept;
}

}  // namespace tilemul::jit
