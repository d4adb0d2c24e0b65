#include "tests/support/authority.h"

#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include <fstream>

#include "core/system/openssl.h"
#include "core/system/secrets.h"

namespace opchain::testing {
namespace {

using Bio = Owned<BIO, BIO_free>;
using Key = Owned<EVP_PKEY, EVP_PKEY_free>;
using Certificate = Owned<X509, X509_free>;

Bio reader_of(const std::string& text) { return Bio(BIO_new_mem_buf(text.c_str(), -1)); }

std::string take_text(const Bio& out) {
  std::string text(BIO_ctrl_pending(out.get()), '\0');
  BIO_read(out.get(), text.data(), static_cast<int>(text.size()));
  return text;
}

void extend(const Certificate& certificate, int id, const std::string& value) {
  if (value.empty()) return;
  const Owned<X509_EXTENSION, X509_EXTENSION_free> extension(
      X509V3_EXT_conf_nid(nullptr, nullptr, id, value.c_str()));
  check_invariant(extension != nullptr, "a test's certificate has valid names and usage");
  X509_add_ext(certificate.get(), extension.get(), -1);
}

// Without an issuer, it signs itself.
TlsFiles make(const TlsFiles* issuer, const CertificateSetup& setup, bool is_authority) {
  const Key key(EVP_EC_gen("P-256"));
  const Certificate made(X509_new());
  X509_set_version(made.get(), X509_VERSION_3);
  X509_set_pubkey(made.get(), key.get());
  ASN1_INTEGER_set_uint64(X509_get_serialNumber(made.get()), random_number());
  X509_time_adj_ex(X509_getm_notBefore(made.get()), setup.first_day, 0, nullptr);
  X509_time_adj_ex(X509_getm_notAfter(made.get()), setup.last_day, 0, nullptr);
  X509_NAME_add_entry_by_txt(X509_get_subject_name(made.get()), "CN", MBSTRING_ASC,
                             reinterpret_cast<const unsigned char*>(random_secret().c_str()), -1,
                             -1, 0);
  std::string names;
  for (const std::string& name : setup.names) {
    const bool is_ip = name.contains(':') || std::isdigit(name.front()) != 0;
    names += fmt::format("{}{}:{}", names.empty() ? "" : ",", is_ip ? "IP" : "DNS", name);
  }
  extend(made, NID_subject_alt_name, names);
  extend(made, NID_ext_key_usage, setup.usage);
  extend(made, NID_basic_constraints, is_authority ? "critical,CA:TRUE" : "CA:FALSE");

  if (issuer == nullptr) {
    X509_set_issuer_name(made.get(), X509_get_subject_name(made.get()));
    X509_sign(made.get(), key.get(), EVP_sha256());
  } else {
    const Certificate signer(
        PEM_read_bio_X509(reader_of(issuer->certificate).get(), nullptr, nullptr, nullptr));
    const Key signing_key(
        PEM_read_bio_PrivateKey(reader_of(issuer->key).get(), nullptr, nullptr, nullptr));
    X509_set_issuer_name(made.get(), X509_get_subject_name(signer.get()));
    X509_sign(made.get(), signing_key.get(), EVP_sha256());
  }

  const Bio out(BIO_new(BIO_s_mem()));
  PEM_write_bio_X509(out.get(), made.get());
  std::string chain = take_text(out);
  if (issuer != nullptr && issuer->certificate != issuer->authority) chain += issuer->certificate;
  PEM_write_bio_PrivateKey(out.get(), key.get(), nullptr, nullptr, 0, nullptr, nullptr);
  return {issuer == nullptr ? chain : issuer->authority, chain, take_text(out)};
}

}  // namespace

Authority::Authority(const Authority* parent)
    : own_(make(parent == nullptr ? nullptr : &parent->own_,
                {.names = {}, .first_day = -100, .last_day = 100}, true)) {}

const Authority& Authority::usual() {
  static const Authority authority;
  return authority;
}

TlsFiles Authority::issue(const CertificateSetup& setup) const { return make(&own_, setup, false); }

std::string save(const TlsFiles& files, const std::filesystem::path& folder) {
  std::filesystem::create_directories(folder);
  const auto write = [&](const char* name, const std::string& text) {
    std::filesystem::remove(folder / name);
    if (text.empty()) return;
    std::ofstream(folder / name, std::ios::binary) << text;
    std::filesystem::permissions(folder / name, std::filesystem::perms::owner_read);
  };
  write(kAuthorityFile, files.authority);
  write(kCertificateFile, files.certificate);
  write(kKeyFile, files.key);
  return folder;
}

}  // namespace opchain::testing
