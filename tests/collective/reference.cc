#include "tests/collective/reference.h"

#include <cmath>
#include <random>

#include "tests/collective/collective_test.h"

namespace opchain::testing {
namespace {

// Rows of three, so that few shares are a whole number of words or cache lines.
using Rows = std::vector<std::int32_t>;
constexpr std::int64_t kColumns = 3;
constexpr std::int64_t kRowBytes = kColumns * sizeof(std::int32_t);
// Of all ranks together.
constexpr std::int64_t kSmallCallBytes = 64 * kKiB;

template <class T>
bool holds(const Tensor& x, const std::vector<T>& expected) {
  return awaited(x.fetch<T>()) == expected;
}

bool has_rows(const Tensor& x, const Rows& rows) {
  return holds(x, rows) && x.shape() == Shape{std::ssize(rows) / kColumns, kColumns};
}

Rows share_of(const Rows& whole, const Shape& counts, int rank) {
  const auto first = whole.begin() + (std::reduce(&counts[0], &counts[rank]) * kColumns);
  return {first, first + (counts[rank] * kColumns)};
}

Tensor laid_out(const Rows& rows, Layout layout, const Device& device) {
  const std::int64_t count = std::ssize(rows) / kColumns;
  if (layout == Layout::kDense) return asarray(rows, {count, kColumns}, device);
  if (layout == Layout::kReversed) {
    return flip(asarray(Rows(rows.rbegin(), rows.rend()), {count, kColumns}, device));
  }
  const bool steps = layout == Layout::kStepped;
  Rows stored(rows.size() * (steps ? 2 : 1), -1);
  for (std::int64_t n = 0; n < std::ssize(rows); ++n) {
    stored[steps ? (2 * n) + 1 : (n % kColumns * count) + (n / kColumns)] = rows[n];
  }
  return steps ? asarray(stored, {count, 2 * kColumns}, device)[{kEllipsis, Slice{1, {}, 2}}]
               : matrix_transpose(asarray(stored, {kColumns, count}, device));
}

// The collectives of one size: `rows` is the length of what is reduced, split or put together.
class Trial {
 public:
  Trial(const Group& group, std::int64_t rows, Layout layout)
      : group_(group), ranks_(group.size()), rows_(rows), layout_(layout), random_(rows) {}

  void check_whole() {
    const auto [parts, sum] = addends(rows_);
    const int root = draw_rank();
    for (const Tensor& x : group_.all_reduce(parts)) CHECK(has_rows(x, sum));
    CHECK(has_rows(group_.reduce(parts, root), sum));

    const Rows news = draw(rows_);
    for (const Tensor& x : group_.broadcast(upload(news, root))) CHECK(has_rows(x, news));
    group_.barrier();
    if (ranks_ == 1) return;
    const int next = (root + 1) % ranks_;
    group_[root].send(upload(news, root), next);
    CHECK(has_rows(group_[next].recv(root), news));
  }

  void check_lists() {
    const std::array columns = {addends(rows_ / 3), addends(0), addends(1), addends(rows_ / 2)};
    std::vector<Tensors> lists(ranks_);
    for (int rank = 0; rank < ranks_; ++rank) {
      for (const auto& column : columns) lists[rank].push_back(column.first[rank]);
    }
    for (const Tensors& list : group_.all_reduce_lists(lists)) {
      for (std::size_t n = 0; n < columns.size(); ++n)
        CHECK(has_rows(list.at(n), columns[n].second));
    }
  }

  void check_shares(bool even) {
    const Shape counts = draw_counts(rows_, even);
    const Split split{0, even ? Shape() : counts};
    const auto [parts, whole] = addends(std::reduce(counts.begin(), counts.end()));
    const Tensors reduced = group_.reduce_scatter(parts, Reduction::kSum, split);
    const Tensors scattered = group_.scatter(upload(whole, draw_rank()), split);
    Tensors shares;
    for (int rank = 0; rank < ranks_; ++rank) {
      const Rows share = share_of(whole, counts, rank);
      CHECK(has_rows(reduced[rank], share));
      CHECK(has_rows(scattered[rank], share));
      shares.push_back(upload(share, rank));
    }
    for (const Tensor& x : group_.all_gather(shares)) CHECK(has_rows(x, whole));
    CHECK(has_rows(group_.gather(shares, draw_rank()), whole));
  }

  void check_all_to_all(bool even) {
    std::vector<Shape> counts;
    std::vector<Rows> expected(ranks_);
    Tensors parts;
    for (int from = 0; from < ranks_; ++from) {
      const Shape& row = counts.emplace_back(draw_counts(rows_ / ranks_, even));
      const Rows sent = draw(std::reduce(row.begin(), row.end()));
      parts.push_back(upload(sent, from));
      for (int to = 0; to < ranks_; ++to) {
        std::ranges::copy(share_of(sent, row, to), std::back_inserter(expected[to]));
      }
    }
    const Tensors received = group_.all_to_all(parts, even ? std::vector<Shape>() : counts);
    for (int rank = 0; rank < ranks_; ++rank) CHECK(has_rows(received[rank], expected[rank]));
  }

 private:
  int draw_rank() { return static_cast<int>(random_() % ranks_); }
  Tensor upload(const Rows& rows, int rank) const {
    return laid_out(rows, layout_, group_.devices()[rank]);
  }

  Rows draw(std::int64_t count) {
    Rows rows(count * kColumns);
    for (std::int32_t& value : rows) value = static_cast<std::int32_t>(random_() >> 8);
    return rows;
  }

  // Uneven ones leave one of three or more ranks without a row.
  Shape draw_counts(std::int64_t total, bool even) {
    Shape counts(ranks_, even ? total / ranks_ : 0);
    if (even) return counts;
    for (int rank = ranks_ > 2 ? 2 : 1; rank < ranks_; ++rank) {
      total -= counts[rank] = static_cast<std::int64_t>(random_() % ((total / 2) + 1));
    }
    counts[0] = total;
    std::ranges::shuffle(counts, random_);
    return counts;
  }

  // A tensor for each rank, and their sum.
  std::pair<Tensors, Rows> addends(std::int64_t count) {
    Tensors parts;
    Rows sum(count * kColumns);
    for (int rank = 0; rank < ranks_; ++rank) {
      const Rows rows = draw(count);
      std::ranges::transform(sum, rows, sum.begin(), std::plus());
      parts.push_back(upload(rows, rank));
    }
    return {parts, sum};
  }

  const Group& group_;
  const int ranks_;
  const std::int64_t rows_;
  const Layout layout_;
  std::minstd_rand random_;
};

}  // namespace

void check_collectives(const Group& group, std::size_t most_bytes, Layout layout) {
  const std::int64_t ranks = group.size();
  const std::int64_t limit = kSmallCallBytes / ranks / kRowBytes;
  const auto most = static_cast<std::int64_t>(most_bytes / kRowBytes);
  for (const std::int64_t rows : Shape{0, 1, limit - 8, limit, limit + (ranks * ranks), most}) {
    CAPTURE(ranks, rows);
    Trial trial(group, rows, layout);
    trial.check_whole();
    trial.check_lists();
    for (const bool even : {true, false}) {
      CAPTURE(even);
      trial.check_shares(even);
      trial.check_all_to_all(even);
    }
  }
}

void check_same_bits(const Group& group, bool at_every_size) {
  constexpr std::int64_t kCount = 840'000;  // Any number of ranks up to 8 divides it.
  std::minstd_rand random(1);
  std::uniform_real_distribution<float> fraction(0, 1);
  std::vector<double> exact(kCount);
  Tensors parts;
  for (const Device& device : group.devices()) {
    Floats values(kCount);
    for (std::int64_t n = 0; n < kCount; ++n) exact[n] += values[n] = fraction(random) / 3;
    parts.push_back(asarray(values, device));
  }
  const Floats first = awaited(group.all_reduce(parts)[0].fetch<float>());
  const bool is_close =
      std::ranges::equal(first, exact, [](float a, double b) { return std::abs(a - b) < 1e-5; });
  CHECK(is_close);

  for (const std::int64_t count : Shape{1, 840, 8400, 84'000, kCount}) {
    CAPTURE(group.size(), count);
    const std::int64_t start = (kCount - count) / 3;
    Tensors slices;
    for (const Tensor& part : parts) slices.push_back(part[Slice{start, start + count}]);
    const Tensors sums = group.all_reduce(slices);
    const Floats expected = at_every_size ? Floats(&first[start], &first[start] + count)
                                          : awaited(sums[0].fetch<float>());
    for (const Tensor& sum : sums) CHECK(holds(sum, expected));
    if (!at_every_size) continue;
    CHECK(holds(group.reduce(slices, group.size() - 1), expected));
    if (count > 1) CHECK(holds(group.gather(group.reduce_scatter(slices)), expected));
  }
}

}  // namespace opchain::testing
