#include <random>

#include "core/files/safetensors.h"
#include "tests/unit/files/samples.h"

namespace opchain::testing {
namespace {

using namespace std::string_literals;

std::string entry(std::string_view name, std::string_view dtype, std::string_view shape,
                  std::string_view offsets) {
  return fmt::format(R"("{}":{{"dtype":"{}","shape":{},"data_offsets":{}}})", name, dtype, shape,
                     offsets);
}

std::string header(const std::string& entries) { return "{" + entries + "}"; }

TEST_CASE("An .npy file is read in versions 1 to 3", "[D2]") {
  const std::string data = bytes_of<float>({1, 2, 3, 4, 5, 6});
  const auto version = static_cast<char>(GENERATE(1, 2, 3));
  const auto reader =
      open_bytes(npy_file(npy_dict("<f4", "(2, 3)"), data, version)).value_or_throw();
  CHECK(reader->tensors() == std::vector<TensorInfo>{{"", DType::kFloat32, {2, 3}}});
  CHECK(read_bytes(*reader) == data);
}

TEST_CASE("An .npy file in Fortran order is read as row-major", "[D2]") {
  const std::string file = npy_file(npy_dict("|u1", "(2, 3)", true), "adbecf");
  CHECK(read_bytes(*open_bytes(file).value_or_throw()) == "abcdef");
}

TEST_CASE("A big-endian .npy file is read in native order", "[D2]") {
  const auto read = [](std::string_view descr, std::string_view shape) {
    return read_bytes(*open_bytes(npy_file(npy_dict(descr, shape), "abcdefgh")).value_or_throw());
  };
  CHECK(read(">f2", "(4,)") == "badcfehg");
  CHECK(read(">i4", "(2,)") == "dcbahgfe");
  CHECK(read(">f8", "()") == "hgfedcba");
}

TEST_CASE("An .npy header may be spelt as other writers spell it") {
  const auto* dict = GENERATE(R"({"shape":(2,1),"fortran_order":False,"descr":"u1"})",
                              "{'descr': '<u1', 'fortran_order': False, 'shape': (2L, 1L), }",
                              " { 'descr' : '=u1' , 'fortran_order' : True , 'shape' : (2, 1,)}  ");
  const auto reader = open_bytes(npy_file(dict, "ab and a second array")).value_or_throw();
  CHECK(reader->tensors()[0].shape == Shape{2, 1});
  CHECK(read_bytes(*reader) == "ab");
}

TEST_CASE("An unsupported .npy dtype is refused by name", "[D2]") {
  const auto file = [](std::string_view descr) { return npy_file(npy_dict(descr, "(0,)"), ""); };
  check_malformed(file("|O"), "object");
  check_malformed(file("<U5"), "string");
  check_malformed(file("|S5"), "string");
  check_malformed(file("<c8"), "complex");
  check_malformed(file("<M8[ns]"), "datetime");
  check_malformed(file("<f16"), "longdouble");
  check_malformed(npy_file("{'descr': [('é', '<f4')], 'fortran_order': False, 'shape': ()}", "", 3),
                  "structured");
}

TEST_CASE("A malformed .npy header is refused") {
  for (const char* shape : {"(2 3)", "(,)", "[2]", "(2.5,)", "(99999999999999999999,)", "(2"}) {
    check_malformed(npy_file(npy_dict("<f4", shape), ""), "is not a dict of");
  }
  check_malformed(npy_file("{'descr': '<f4', 'shape': ()}", "abcd"), "is not a dict of");
  check_malformed(npy_file(npy_dict("<f4", "()") + "x", "abcd"), "is not a dict of");
  check_malformed(npy_file(npy_dict("<f4", "(-1,)"), ""), "negative");
  check_malformed(npy_file(npy_dict("<f4", "(4294967296, 4294967296)"), ""), "too large");
  check_malformed(npy_file(npy_dict("<f4", "(2,)"), "1234567"), "cut short");
  check_malformed(npy_file(npy_dict("<f4", "()"), "abcd", 4), "version 4.0");
  check_malformed("\x93NUMPY\2\0\xff\xff\xff\xff"s, "the limit is");
}

TEST_CASE("A saved .npy file has NumPy's header, padded to 64 bytes") {
  const Scratch scratch;
  save(*Folder::anywhere(), scratch / "x.npy", {{"", DType::kInt16, {2}}}, "abcd")
      .throw_if_failed();
  CHECK(scratch.read("x.npy") == npy_file(fmt::format("{:117}", npy_dict("<i2", "(2,)")), "abcd"));
}

TEST_CASE("A safetensors file lists its tensors in the header's order") {
  const std::string json = header(
      entry("b", "BF16", "[2]", "[4,8]") + R"(,"__metadata__":{"format":"pt","dtype":"x"},)" +
      entry("none", "F64", "[0,7]", "[4,4]") +
      R"(,"a":{"new":[{"shape":-1}],"data_offsets":[0,4],"shape":[],"dtype":"I32"})");
  const auto reader = open_bytes(safetensors_file(json + "   ", "aaaabbbb")).value_or_throw();
  CHECK(reader->tensors() == std::vector<TensorInfo>{{"b", DType::kBFloat16, {2}},
                                                     {"none", DType::kFloat64, {0, 7}},
                                                     {"a", DType::kInt32, {}}});
  CHECK(read_bytes(*reader, reader->find("a").value_or_throw()) == "aaaa");
  CHECK(read_bytes(*reader, reader->find("b").value_or_throw()) == "bbbb");
}

TEST_CASE("A safetensors file whose ranges are wrong is refused, naming the tensor", "[D1]") {
  const auto file = [](std::string_view shape, std::string_view offsets, std::size_t bytes) {
    return safetensors_file(
        header(entry("a", "F32", "[2]", "[0,8]") + "," + entry("b", "F32", shape, offsets)),
        std::string(bytes, 'x'));
  };
  REQUIRE(open_bytes(file("[2]", "[8,16]", 16)).ok());
  check_malformed(file("[2]", "[8,16]", 15), R"(cut short: tensor "b")");
  check_malformed(file("[2]", "[4,12]", 12), R"(tensor "b" overlaps tensor "a")");
  check_malformed(file("[3]", "[8,16]", 16), R"(tensor "b" is float32(3,), which takes 12 bytes)");
  check_malformed(file("[2]", "[16,8]", 16), R"(tensor "b" is float32(2,))");
  check_malformed(file("[2]", "[12,20]", 20), R"(before tensor "b", belong to no tensor)");
  check_malformed(file("[2]", "[8,16]", 17), "at the end, belong to no tensor");
  check_malformed(file("[4294967296,4294967296]", "[8,8]", 8), "too large");
  check_malformed(file("[0]", "[9223372036854775807,9223372036854775807]", 8), "no tensor");
}

TEST_CASE("A safetensors header that breaks the schema is refused", "[D1]") {
  const auto check = [](const std::string& json, const std::string& reason) {
    check_malformed(safetensors_file(json, "x"), reason);
  };
  const std::string good = entry("a", "U8", "[1]", "[0,1]");
  check(header(good + "," + good), R"("a" is listed twice)");
  check(header(entry("a", "F8_E4M3", "[1]", "[0,1]")), R"(tensor "a" has dtype "F8_E4M3")");
  for (const char* shape : {"[-1]", "[1.0]", "[[1]]", "[\"1\"]", "1", "null", "{}"}) {
    check(header(entry("a", "U8", shape, "[0,1]")), R"(tensor "a": shape must be a list)");
  }
  check(header(entry("a", "U8", "[18446744073709551615]", "[0,1]")), "shape is too large");
  check(header(entry("a", "U8", "[1]", "[0,1,1]")), "data_offsets must be a begin and an end");
  check(R"({"a":{"dtype":"U8","data_offsets":[0,1]}})", "shape is missing");
  check(R"({"a":{"dtype":"U8","dtype":"U8"}})", "dtype is given twice");
  check(R"({"a":{"dtype":["U8"]}})", "dtype must be a string");
  check(R"({"a":[]})", R"(tensor "a" is not a JSON object)");
  check(header(good + R"(,"__metadata__":{"step":1})"), "must map strings to strings");
  check(header(good) + "}", "not valid JSON");
  check(header(good) + "\0 hidden"s, "NUL");
  check(header(entry("\xff", "U8", "[1]", "[0,1]")), "not valid JSON");
  check(R"({"a":{"new":)" + std::string(100'000, '['), "nests more than");
  check_malformed(bytes_of<std::uint64_t>({3}) + "{}", "ends inside its header");
  check_malformed(bytes_of<std::uint64_t>({files::safetensors::kMaxHeaderBytes + 1}) + "{}",
                  "the limit is");
}

TEST_CASE("A saved safetensors file aligns every tensor to its dtype") {
  const Scratch scratch;
  const std::vector<TensorInfo> tensors = {
      {"odd", DType::kUInt8, {3}}, {"half", DType::kFloat16, {1}}, {"wide", DType::kInt64, {}}};
  save(*Folder::anywhere(), scratch / "x.safetensors", tensors, "ooohhwwwwwwww").throw_if_failed();
  const std::string json =
      header(entry("odd", "U8", "[3]", "[10,13]") + "," + entry("half", "F16", "[1]", "[8,10]") +
             "," + entry("wide", "I64", "[]", "[0,8]"));
  CHECK(scratch.read("x.safetensors") ==
        safetensors_file(fmt::format("{:{}}", json, (json.size() + 7) / 8 * 8), "wwwwwwwwhhooo"));
}

TEST_CASE("Every dtype and degenerate shape survives a save and a load", "[K5]") {
  const Scratch scratch;
  const auto folder = Folder::anywhere();
  const auto dtype = static_cast<DType>(GENERATE(range(1, static_cast<int>(DType::kFloat64) + 1)));
  const Shape shape = GENERATE(Shape{}, Shape{0}, Shape{0, 7}, Shape{3, 0}, Shape{2, 3});
  const std::string data(TensorSpec{dtype, Dims(shape.begin(), shape.end())}.bytes(), '\1');

  for (const auto& [file, name] : {std::pair("x.npy", ""), {"x.safetensors", "\"é\n\\"}}) {
    if (dtype == DType::kBFloat16 && file == "x.npy"s) continue;
    const std::vector<TensorInfo> tensors = {{name, dtype, shape}};
    save(*folder, scratch / file, tensors, data).throw_if_failed();
    const auto reader = folder->open(scratch / file).value_or_throw();
    CHECK(reader->tensors() == tensors);
    CHECK(read_bytes(*reader) == data);
  }
}

TEST_CASE("What a format can't hold is refused before a file is made") {
  const Scratch scratch;
  const auto check = [&](const char* file, const std::vector<TensorInfo>& tensors,
                         const std::string& reason) {
    check_failure(Folder::anywhere()->create(scratch / file, tensors).status(),
                  ErrorCode::kInvalidArgument, reason);
  };
  const auto named = [](const char* name) { return TensorInfo{name, DType::kInt8, {}}; };
  check("x.npy", {{"", DType::kBFloat16, {}}}, "no bfloat16; use .safetensors");
  check("x.npy", {named(""), named("")}, "one tensor without a name");
  check("x.npy", {named("a")}, "one tensor without a name");
  check("x.npy", {{"", DType::kInt8, {-1}}}, "negative");
  check("x.safetensors", {named("a"), named("a")}, R"(two tensors are named "a")");
  check("x.safetensors", {named("__metadata__")}, "reserved");
  check("x.safetensors", {named("\xff")}, "not valid UTF-8");
  check("x.bin", {named("")}, "must end in .npy or .safetensors");
  CHECK(entries(scratch.path()).empty());
}

TEST_CASE("Any byte other than 0 is read as true") {
  const auto reader = open_bytes(npy_file(npy_dict("|b1", "(3,)"), "\0\2\xff"s)).value_or_throw();
  CHECK(read_bytes(*reader) == "\0\1\1"s);
}

TEST_CASE("A missing tensor's error lists a few that exist") {
  std::string all = entry("t0", "U8", "[0]", "[0,0]");
  const auto single = open_bytes(safetensors_file(header(all), "")).value_or_throw();
  CHECK(single->find("").value_or_throw() == 0);

  for (int i = 1; i < 8; ++i) all += "," + entry(fmt::format("t{}", i), "U8", "[0]", "[0,0]");
  const auto reader = open_bytes(safetensors_file(header(all), "")).value_or_throw();
  check_failure(reader->find("t\x1b").status(), ErrorCode::kNotFound,
                R"(no tensor is named "t\x1b"; it holds "t0", "t1", "t2", "t3", "t4" and 3 more)");
  check_failure(reader->find("").status(), ErrorCode::kNotFound, "a tensor's name is needed");
}

TEST_CASE("A file of another kind is called what it is") {
  check_malformed("", "empty");
  check_malformed("PK\3\4 and so on", "zip archive");
  check_malformed("version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer");
  check_malformed("1,2,3\n4,5,6\n", "not an .npy or safetensors file");
}

TEST_CASE("A damaged file is refused or read within its bounds") {
  const std::string whole = GENERATE(
      npy_file(npy_dict(">i2", "(2, 3)", true), "abcdefghijkl"),
      safetensors_file(
          header(entry("a", "I16", "[2]", "[0,4]") + "," + entry("b", "BOOL", "[1,2]", "[4,6]")),
          "abcdef"));
  for (std::size_t size = 0; size < whole.size(); ++size) {
    check_malformed(whole.substr(0, size), "");
  }

  std::mt19937 random(1);
  const std::string_view alphabet = "0123456789-,:'\"()[]{} \xff";
  for (int round = 0; round < 2000; ++round) {
    std::string damaged = whole;
    damaged[random() % damaged.size()] = alphabet[random() % alphabet.size()];
    const auto reader = open_bytes(damaged);
    if (!reader.ok()) {
      CHECK(reader.status().code() == ErrorCode::kBadFile);
      continue;
    }
    for (std::size_t i = 0; i < (*reader)->tensors().size(); ++i) {
      CHECK(read_bytes(**reader, i).size() < whole.size());
    }
  }
}

}  // namespace
}  // namespace opchain::testing
