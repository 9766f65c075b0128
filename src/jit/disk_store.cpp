// Everything is done relative to the open folder, so that the folder that was checked is the one that is
// used.
#include "jit/disk_store.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <cstdio>

#include "core/text.hpp"
#include "jit/sha256.hpp"

namespace tilemul::jit {
namespace {

constexpr int format_version = 1;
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

  // The size, if this is open and only we can have written it.
  [[nodiscard]] std::optional<off_t> trusted_size() const {
    struct stat status {};
    if (!is_open() || fstat(number_, &status) != 0) return std::nullopt;
    if (status.st_uid != geteuid() || (status.st_mode & (S_IWGRP | S_IWOTH)) != 0) return std::nullopt;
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

std::string file_name(const std::string& key) { return key + ".kernel"; }

std::string header(const std::string& key, std::string_view binary) {
  return concat("tilemul-kernel ", format_version, ' ', key, ' ', sha256(binary), '\n');
}

}  // namespace

std::optional<std::string> load_entry(const std::string& folder, const std::string& key) {
  const Descriptor parent(AT_FDCWD, folder, O_RDONLY | O_DIRECTORY);
  if (!parent.trusted_size()) return std::nullopt;
  // Without O_NONBLOCK, a pipe in the entry's place would hang us.
  const Descriptor file(parent.number(), file_name(key), O_RDONLY | O_NONBLOCK);
  const std::optional<off_t> size = file.trusted_size();
  if (!size || *size > max_entry_bytes) return std::nullopt;

  std::string content(static_cast<std::size_t>(*size), '\0');
  if (!transfer_all(read, file, content.data(), content.size())) return std::nullopt;
  const std::size_t line_end = content.find('\n');
  if (line_end == std::string::npos) return std::nullopt;
  std::string binary = content.substr(line_end + 1);
  if (!content.starts_with(header(key, binary))) return std::nullopt;
  return binary;
}

// There is no fsync(): an entry that a power cut tears fails its checksum.
void store_entry(const std::string& folder, const std::string& key, std::string_view binary) {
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
  if (!written || renameat(parent.number(), draft.c_str(), parent.number(), file_name(key).c_str()) != 0) {
    unlinkat(parent.number(), draft.c_str(), 0);
  }
}

}  // namespace tilemul::jit
