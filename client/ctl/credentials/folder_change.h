// A change to a folder of secrets, made whole or not at all.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "core/system/descriptor.h"

namespace opchain::ctl {

// All is written and synced in a scratch folder first, and commit() only renames. New folders have
// mode 700 and new files 600. Its functions throw Error.
class FolderChange {
 public:
  // Makes `root` if it is missing, and waits for any other change to it.
  explicit FolderChange(std::filesystem::path root);
  FolderChange(const FolderChange&) = delete;
  FolderChange& operator=(const FolderChange&) = delete;
  ~FolderChange();

  // These take effect in commit(), in the order of the calls. The folder holds `files`, by name.
  void add_folder(const std::filesystem::path& path, std::map<std::string, std::string> files);
  // A file that exists keeps its owner and mode, and a symbolic link is followed.
  void write_file(const std::filesystem::path& path, std::string text);

  // If a step fails, those before it are undone. Ctrl-C takes effect once all is done or undone.
  void commit();

 private:
  struct Step {
    std::filesystem::path path;
    // A folder's files, or else a file's text.
    std::map<std::string, std::string> files;
    std::string text;
  };

  std::filesystem::path staged(std::size_t step) const { return scratch_ / std::to_string(step); }
  std::filesystem::path backup(std::size_t step) const { return staged(step) += ".old"; }
  void stage(std::size_t step) const;
  void apply_all() const;

  const std::filesystem::path root_;
  const std::filesystem::path scratch_ = root_ / ".unfinished";
  bool made_root_ = false;
  Descriptor lock_;
  std::vector<Step> steps_;
};

}  // namespace opchain::ctl
