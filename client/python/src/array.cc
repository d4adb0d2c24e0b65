#include "client/python/src/array.h"

#include <algorithm>
#include <deque>

#include "client/python/src/shadows.h"
#include "client/src/caller.h"
#include "client/src/ops/compose.h"

namespace opchain::python {
namespace {

Attributes attributes_of(const TensorView& window) {
  return {
      .shape = window.shape, .strides = window.strides, .offset = window.data - imaginary_origin()};
}

// Whether NumPy makes row-major results from an array with these strides.
bool descends(const TensorView& window) {
  std::int64_t previous = INT64_MAX;
  for (std::size_t axis = 0; axis < window.shape.size(); ++axis) {
    if (window.shape[axis] == 1) continue;
    const std::int64_t stride = std::abs(window.strides[axis]);
    if (stride == 0 || stride > previous) return false;
    previous = stride;
  }
  return true;
}

// A reshape that only splits axes is a view of any layout.
bool merges_axes(const Dims& from, const Dims& to) {
  std::int64_t whole = 1;
  std::int64_t parts = 1;
  auto part = to.begin();
  for (const std::int64_t extent : from) {
    whole *= extent;
    while (parts < whole) parts *= *part++;
    if (parts != whole) return true;
  }
  return false;
}

}  // namespace

Tensor without_leading_ones(Tensor values, std::size_t rank) {
  while (values.ndim() > rank && detail::spec_of(values).shape[0] == 1) values = values[0];
  return values;
}

// Makes the base's tensor this thread's alone, for one op.
class Array::Writing {
 public:
  explicit Writing(Array& target) : base_(target.base()) {
    base_.wait_for_writer();
    if (target.view_ != nullptr && !target.view_->writable) {
      throw invalid("the tensor is a broadcast view, which is read-only; copy() it first").error();
    }
    if (base_.frozen_ || (current_trace() != 0 && base_.trace_ != current_trace())) {
      throw invalid(
          "a branch, a loop's body or a function that is differentiated can write only to "
          "tensors that it has made; write to a copy(), and return that")
          .error();
    }
    std::erase_if(base_.doubts_, [](const auto& doubt) { return doubt.use_count() == 1; });
    if (!base_.doubts_.empty()) {
      throw invalid(
          "the tensor was reshaped from or into another that is still alive, and whether NumPy "
          "would have the two share memory depends on its layout; reshape with copy=True, or "
          "copy() the original first")
          .error();
    }
    base_.catch_up();
    base_.writer_ = std::this_thread::get_id();
    base_.forget_views();
    if (Shadows::current() != nullptr) Shadows::current()->has_written = true;
  }
  Writing(const Writing&) = delete;
  Writing& operator=(const Writing&) = delete;
  ~Writing() { base_.writer_ = std::thread::id(); }

  Tensor& value() const { return base_.value_; }

 private:
  Array& base_;
};

TensorObject Array::make(Tensor value, bool row_major) {
  nb::object object = nb::inst_alloc(reinterpret_cast<PyObject*>(type));
  new (nb::inst_ptr<Array>(object)) Array(std::move(value), row_major);
  nb::inst_mark_ready(object);
  return {std::move(object)};
}

Array& Array::base() {
  Array& own = view_ == nullptr ? *this : *of(view_->base);
  Shadows* const shadows = Shadows::current();
  if (shadows == nullptr || !own.older_than(shadows->serial())) return own;
  own.wait_for_writer();
  const Tensor value = own.value_;
  const detail::TensorState& real = *detail::Access::real(value);
  detail::Trace::current()->require("function", detail::Access::device(real.link, real.device));
  return shadows->shadow_of(own, detail::spec_of(value));
}

void Array::forget_views() {
  ++writes_;
  for (View::Link& view : views_) view.cache = {};
  views_.clear();
}

void Array::follow(nb::handle parent, std::function<Tensor()> get, std::function<void()> put) {
  follower_ =
      std::make_unique<Follower>(Hook(), this, nb::borrow(parent), std::move(get), std::move(put));
  of(parent)->base().followers_.push_back(*follower_);
}

void Array::spread() {
  if (follower_ != nullptr) return follower_->put();
  outdate_followers();
}

void Array::outdate_followers() {
  for (Follower& follower : followers_) {
    follower.stale = true;
    follower.array->forget_views();
    follower.array->outdate_followers();
  }
}

// What an inner trace reads is of no use once that has ended.
void Array::catch_up() {
  if (follower_ == nullptr || !follower_->stale) return;
  value_ = follower_->get();
  follower_->stale = current_trace() != trace_;
}

void Array::wait_for_writer() const {
  if (writer_ == std::this_thread::get_id()) {
    throw invalid("a signal handler can't use a tensor that is being written").error();
  }
  while (written()) {
    detail::wait_until([this](Duration) {
      std::this_thread::sleep_for(std::chrono::microseconds(200));
      return !written();
    });
  }
}

Tensor Array::read_slowly() {
  Array& whole = base();
  whole.wait_for_writer();
  whole.catch_up();
  if (view_ == nullptr) return whole.value_;
  // An older view is a parameter of its own, which keeps its strides, until its base is written.
  Shadows* const shadows = Shadows::current();
  const bool shadowed = shadows != nullptr && older_than(shadows->serial());
  if (shadowed && !whole.ever_written()) return shadows->shadow_of(*this, spec()).read();
  if (view_->link.cache && !shadowed) return view_->link.cache;
  const std::uint64_t writes = whole.writes_;
  const Tensor elements = whole.value_;
  Tensor value = detail::call("window", {elements}, attributes_of(view_->window));
  const bool lasts = current_trace() == 0 || current_trace() == trace_;
  if (lasts && whole.writes_ == writes && !view_->link.is_linked()) {
    view_->link.cache = value;
    whole.views_.push_back(view_->link);
  }
  return value;
}

TensorSpec Array::spec() {
  if (view_ != nullptr) return {view_->dtype, view_->window.shape};
  return detail::spec_of(read());
}

Device Array::device() { return base().read().device(); }

TensorView Array::window() {
  return view_ != nullptr ? view_->window
                          : dense_view({DType::kUInt8, spec().shape}, imaginary_origin());
}

TensorObject Array::view(nb::handle self, std::string_view op, const Attributes& attributes,
                         std::optional<bool> copy) {
  Array& array = *of(self);
  Array& whole = array.base();
  const TensorView from = array.window();
  whole.wait_for_writer();
  const std::uint64_t writes = whole.writes_;
  const Tensor input = array.read();
  Tensor value = detail::call(op, {input}, attributes);
  if (copy == true) return make(std::move(value), true);

  const TensorSpec& spec = detail::spec_of(value);
  const bool merges = op == "reshape" && spec.size() > 0 && merges_axes(from.shape, spec.shape);
  const bool doubtful = merges && !whole.row_major_;
  if (merges && Shadows::current() != nullptr) Shadows::current()->has_merged_axes = true;
  const std::optional<TensorView> window =
      doubtful ? std::nullopt
               : make_view(*find_op(op), attributes, from, {DType::kUInt8, spec.shape});
  if (!window) {
    if (copy == false) detail::check(op, input, invalid("it can't be done without a copy"));
    TensorObject result = make(std::move(value), !doubtful);
    if (doubtful) {
      std::erase_if(whole.doubts_, [](const auto& doubt) { return doubt.use_count() == 1; });
      of(result.object)->doubts_ = whole.doubts_;
      of(result.object)->doubts_.push_back(whole.doubts_.emplace_back(std::make_shared<char>()));
    }
    return result;
  }

  TensorObject result = make({}, false);
  const bool writable = op != "broadcast_to" && (array.view_ == nullptr || array.view_->writable);
  auto& view = of(result.object)->view_;
  view =
      std::make_unique<View>(array.view_ == nullptr ? nb::borrow(self) : array.view_->base, *window,
                             spec.dtype, writable, whole.row_major_ && descends(*window));
  if (whole.writes_ == writes) {
    view->link.cache = std::move(value);
    whole.views_.push_back(view->link);
  }
  return result;
}

void Array::write(absl::FunctionRef<Tensor(Tensor&&)> change) {
  {
    const Writing writing(*this);
    writing.value() = change(std::move(writing.value()));
  }
  base().spread();
}

void Array::write_window(const TensorView& window, Operand values) {
  write([&](Tensor&& old) {
    return detail::call("assign", {std::move(old), values}, attributes_of(window));
  });
}

Tensor Array::apart(nb::handle source, Tensor value) {
  Array* const other = of(source);
  const bool is_part =
      other != nullptr && &other->base() == &base() && value.size() < base().spec().size();
  return is_part ? copy(value) : std::move(value);
}

void Array::scatter(const std::vector<Tensor>& indices, const Tensor& values, std::int64_t axis) {
  Attributes attributes = attributes_of(window());
  attributes.axes = Dims{axis};
  write([&](Tensor&& old) {
    std::vector<Operand> operands{std::move(old), values};
    operands.insert(operands.end(), indices.begin(), indices.end());
    return detail::apply("scatter", operands, &attributes);
  });
}

void Array::assign(const Index& index, nb::handle source, Tensor given) {
  const TensorSpec own = spec();
  const TensorView whole = window();
  const Attributes attributes{.index = index};
  const OpDef& op = *find_op("index");
  const TensorSpec* const input = &own;
  Inferred inferred;
  if (const Status fault = infer(op, attributes, {&input, 1}, inferred); !fault.ok()) {
    throw detail::wrong_call("index", attributes, {&input, 1}, fault);
  }
  const TensorView target = *make_view(op, attributes, whole, {whole.dtype, inferred.output.shape});

  if (Array* const other = of(source); other != nullptr && &other->base() == &base()) {
    // `x[i] += y` ends by assigning a view to itself.
    const TensorView from = other->window();
    if (from.data == target.data && from.shape == target.shape && from.strides == target.strides) {
      const Writing only_checked(*this);
      return;
    }
  }
  given = apart(source, std::move(given));
  write_window(target, without_leading_ones(std::move(given), target.shape.size()));
}

void Array::modify(absl::FunctionRef<Tensor(Tensor&&)> change) {
  if (view_ != nullptr) {
    const Tensor changed = change(read());
    return write_window(view_->window, changed);
  }
  write(change);
}

void Array::modify_all(std::span<Array* const> arrays,
                       absl::FunctionRef<void(std::span<Tensor* const>)> change) {
  std::vector<Tensor> windows(arrays.size());
  std::vector<Tensor*> values;
  {
    std::deque<Writing> writings;
    for (Array* const array : arrays) {
      Tensor& window = windows[values.size()];
      if (array->view_ != nullptr) window = array->read();
      const Writing& writing = writings.emplace_back(*array);
      values.push_back(window ? &window : &writing.value());
    }
    change(values);
  }
  for (std::size_t n = 0; n < arrays.size(); ++n) {
    if (windows[n]) arrays[n]->write_window(arrays[n]->view_->window, windows[n]);
  }
}

}  // namespace opchain::python
