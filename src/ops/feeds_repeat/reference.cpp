#include "ops/feeds_repeat/reference.hpp"

#include "base/allow_interrupt.hpp"
#include "base/elements.hpp"

namespace tilery::ops::feeds_repeat {

Reference::Reference(const FeedsRepeatArgs& args)
    : args_(args), row_elements_(problem_of(args).row_elements) {
  check_output(args);
  Repeats{kChecks, args.repeats, args.output_size}.check();
  int64_t total = 0;
  for (int64_t row = 0; row < args.feeds.shape[0]; ++row) {
    ends_.push_back(total += integer_at(args.repeats, row));
  }
}

void Reference::write(Range rows, Range elements) const {
  const int64_t size = size_of(args_.feeds.dtype);
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    allow_interrupt();
    auto* to =
        static_cast<std::byte*>(args_.out.data) + (row * row_elements_ + elements.begin) * size;
    const int64_t source = std::upper_bound(ends_.begin(), ends_.end(), row) - ends_.begin();
    if (source == std::ssize(ends_)) {
      std::fill_n(to, elements.size() * size, std::byte{});
    } else {
      const int64_t first = offset_of(args_.feeds, source) + elements.begin;
      std::copy_n(static_cast<const std::byte*>(args_.feeds.data) + first * size,
                  elements.size() * size, to);
    }
  }
}

void reference(const FeedsRepeatArgs& args) {
  const Reference plain(args);
  plain.write({0, args.output_size}, {0, plain.row_elements()});
}

}  // namespace tilery::ops::feeds_repeat
