// Compiled kernels on disk: one file for each key. Many processes may share a folder, and none takes a lock.
//
// A file is one line, "tilemul-kernel <format version> <key> <SHA-256 of the binary>", and then the binary.
// It holds code that we run, so a folder or file that another user owns, or may write to, is left alone.
// Only root is trusted as we are, so that the cache in an image serves whoever runs it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace tilemul::jit {

// How an entry's file ends. Only kernels are pruned.
inline constexpr std::string_view kernel_entry = ".kernel";
inline constexpr std::string_view verdict_entry = ".verdict";

// Nothing, if the entry is missing, damaged, of another format or not to be trusted.
[[nodiscard]] std::optional<std::string> load_entry(const std::string& folder, const std::string& key,
                                                    std::string_view suffix = kernel_entry);

// Makes the folder if need be. The entry appears whole or not at all, and failure is silent.
void store_entry(const std::string& folder, const std::string& key, std::string_view binary,
                 std::string_view suffix = kernel_entry);

// Makes the folder if need be, and fails, with the cause, where store_entry() would be silent.
void require_usable_folder(const std::string& folder);

struct FolderUsage {
  std::int64_t entries = 0;
  std::int64_t bytes = 0;
};

// Removes the entries that were used least recently until the rest fit, and the drafts of writers that died.
// Other files are neither touched nor counted. Returns what is left.
FolderUsage prune_folder(const std::string& folder, std::int64_t limit_bytes);

}  // namespace tilemul::jit
