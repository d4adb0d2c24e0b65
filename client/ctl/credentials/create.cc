// opchainctl credentials create
#include <absl/strings/str_join.h>

#include <algorithm>
#include <set>

#include "client/ctl/commands.h"
#include "client/ctl/credentials/folder_change.h"
#include "client/ctl/credentials/request.h"
#include "client/ctl/credentials/token_list.h"
#include "core/limits.h"
#include "core/system/small_file.h"
#include "core/system/tls_files.h"
#include "core/text.h"

namespace opchain::ctl {
namespace {

namespace fs = std::filesystem;

// A dangling link counts too.
bool is_taken(const fs::path& path) { return fs::exists(fs::symlink_status(path)); }

bool is_vacant(const fs::path& folder) { return !is_taken(folder) || fs::is_empty(folder); }

Value list_value(const std::vector<std::string>& texts) {
  Value::List list;
  std::ranges::transform(texts, std::back_inserter(list), text_value);
  return {std::move(list), absl::StrJoin(texts, ",")};
}

template <class Named>
std::vector<std::string> folders_of(const fs::path& parent, const std::vector<Named>& all) {
  std::vector<std::string> folders;
  folders.reserve(all.size());
  for (const Named& each : all) folders.push_back(parent / each.name);
  return folders;
}

// One run of the command. Nothing is written before run()'s last step.
class Creation {
 public:
  Creation(fs::path root, CredentialsRequest request)
      : root_(std::move(root)), request_(std::move(request)), change_(root_) {}

  void run() {
    const bool is_new = !is_taken(tokens_file_) && is_vacant(nodes_) && is_vacant(users_);
    if (is_new && request_.users.empty()) {
      request_.users = {make_user("admin", "admin"), make_user("client", "client")};
    }
    refuse_what_exists();
    const Authority authority = find_authority(is_new);
    // Tokens come before their holders, so that a folder which exists always works.
    const std::string tokens = update_tokens(is_new);
    for (const Subject& node : request_.nodes) add_node(authority, node, tokens);
    for (const User& user : request_.users) add_user(authority, user);
    change_.commit();
  }

  void report(Printer& printer) const {
    const auto advise = [&](const std::string& key, const std::vector<std::string>& paths,
                            const std::string& advice) {
      printer.summary(key, {list_value(paths).data, paths.empty() ? "" : advice});
    };
    printer.table("nodes", node_rows_);
    advise("node_folders", folders_of(nodes_, request_.nodes),
           "Copy each node's folder to that node, and start opchaind with --credentials FOLDER.");
    printer.table("users", user_rows_);
    advise("user_folders", folders_of(users_, request_.users),
           "Give each user their folder, to pass as --credentials or OPCHAIN_CREDENTIALS.");
    printer.summary("authority", {authority_.native(),
                                  fmt::format("Keep {} to yourself: its key can sign for anyone.",
                                              authority_.native())});
    advise("updated", updated_,
           fmt::format("Copy {} to each node again, and reload its worker with SIGHUP.",
                       (nodes_ / "NAME" / kNamedTokensFile).native()));
    advise("differing", differing_,
           fmt::format("These differ from {}, and were not made to match it: {}",
                       tokens_file_.native(), absl::StrJoin(differing_, ", ")));
  }

 private:
  void refuse_what_exists() const {
    if (request_.nodes.empty() && request_.users.empty()) {
      throw invalid("{} has credentials already; add to them with --node, --client or --admin",
                    quote(root_.native()))
          .error();
    }
    for (const Subject& node : request_.nodes) {
      if (!is_taken(nodes_ / node.name)) continue;
      throw invalid("the node {} exists already; to renew it, remove {} first", node.name,
                    quote((nodes_ / node.name).native()))
          .error();
    }
    for (const User& user : request_.users) {
      if (!is_taken(users_ / user.name)) continue;
      throw invalid("the user {} exists already; to renew it, remove {} and its entry in each {}",
                    user.name, quote((users_ / user.name).native()), kNamedTokensFile)
          .error();
    }
  }

  Authority find_authority(bool is_new) {
    // A second authority would sign certificates that the first one's nodes don't trust.
    if (!is_new || is_taken(authority_)) return Authority::read(authority_);
    Authority authority = Authority::make(request_.days);
    change_.add_folder(authority_, {{kAuthorityFile, authority.files().certificate},
                                    {kAuthorityKeyFile, authority.files().key}});
    return authority;
  }

  // Each copy is added to on its own, so that it keeps what was edited in it. Returns the master's.
  std::string update_tokens(bool is_new) {
    const auto text_of = [](const fs::path& file) {
      return read_small_file(file, Limits::kMaxCredentialBytes).value_or_throw();
    };
    std::string master = with_users(is_new ? empty_token_list() : text_of(tokens_file_),
                                    request_.users, tokens_file_);
    if (request_.users.empty()) return master;
    change_.write_file(tokens_file_, master);
    for (const fs::path& file : nodes_token_files()) {
      const std::string text = with_users(text_of(file), request_.users, file);
      change_.write_file(file, text);
      updated_.push_back(file);
      if (text != master) differing_.push_back(file);
    }
    return master;
  }

  std::set<fs::path> nodes_token_files() const {
    std::set<fs::path> files;
    if (!fs::exists(nodes_)) return files;
    for (const fs::directory_entry& node : fs::directory_iterator(nodes_)) {
      const fs::path file = node.path() / kNamedTokensFile;
      if (fs::exists(file)) files.insert(file);
    }
    return files;
  }

  // Returns the fields that nodes and users have alike.
  Record add_folder(const Authority& authority, const fs::path& parent, const Subject& subject,
                    const std::pair<std::string, std::string>& token_file) {
    const KeyPair pair = authority.issue(subject, request_.days);
    const fs::path folder = parent / subject.name;
    change_.add_folder(folder, {{kAuthorityFile, authority.files().certificate},
                                {kCertificateFile, pair.certificate},
                                {kKeyFile, pair.key},
                                token_file});
    return {{"name", subject.hosts.empty() ? "User" : "Node", text_value(subject.name)},
            {"folder", "Folder", text_value(folder)},
            {"expires", "Expires", text_value(pair.expires)}};
  }

  void add_node(const Authority& authority, const Subject& node, const std::string& tokens) {
    Record row = add_folder(authority, nodes_, node, {kNamedTokensFile, tokens});
    row.push_back({"hosts", "Hosts", list_value(node.hosts)});
    node_rows_.push_back(std::move(row));
  }

  void add_user(const Authority& authority, const User& user) {
    Record row = add_folder(authority, users_, {user.name}, {kTokenFile, user.token + '\n'});
    row.push_back({"role", "Role", text_value(user.role)});
    row.push_back({"quota_bytes", "Quota",
                   user.quota.empty() ? Value() : bytes_value(*parse_bytes(user.quota))});
    user_rows_.push_back(std::move(row));
  }

  const fs::path root_;
  const fs::path authority_ = root_ / "authority";
  const fs::path tokens_file_ = root_ / kNamedTokensFile;
  const fs::path nodes_ = root_ / "nodes";
  const fs::path users_ = root_ / "users";
  CredentialsRequest request_;
  FolderChange change_;

  std::vector<Record> node_rows_;
  std::vector<Record> user_rows_;
  // Nodes' tokens.yaml.
  std::vector<std::string> updated_;
  std::vector<std::string> differing_;
};

}  // namespace

void create_credentials(const CredentialsOptions& options, Printer& printer) {
  Creation creation(options.folder, parse_request(options));
  try {
    creation.run();
  } catch (const fs::filesystem_error& error) {
    throw failure(ErrorCode::kIo, "cannot read {}: {}", quote(error.path1().native()),
                  error.code().message())
        .error();
  }
  creation.report(printer);
}

}  // namespace opchain::ctl
