#include "device/traffic.hpp"

#include <cstring>

namespace tilery::cann {
namespace {

struct Span {
  int64_t meetings;
  int64_t begin;
  int64_t end;
  int64_t block;
  Touch touch;
  Site site;
};

// Keyed by the tensor's start, which follows the order of the arguments.
std::map<const uint8_t*, std::vector<Span>> traffic;

std::map<const Region*, std::pair<Site, int64_t>> empty_copies;  // The latest, and its block.

void report_sharing(const Region& tensor, const Span& a, const Span& b) {
  const bool reads = a.touch == Touch::read || b.touch == Touch::read;
  const bool combines = a.touch == Touch::atomic || b.touch == Touch::atomic;
  const Span& first = b.touch == Touch::read || (!reads && a.touch == Touch::atomic) ? b : a;
  const Span& second = &first == &a ? b : a;
  const Topic topic{.rule = "shared between blocks",
                    .site = std::min(a.site, b.site),
                    .detail = static_cast<int64_t>(std::max(a.site, b.site)),
                    .kind = reads      ? Kind::advice
                            : combines ? Kind::race
                                       : Kind::overlap};
  set_reporting_block(first.block);
  if (!note_again(topic)) {
    const char* verb = reads ? "writes" : combines ? "combines into atomically" : "also writes";
    note_first(topic,
               concat(line_of(first.site), ": block ", first.block, reads ? " reads " : " writes ",
                      tensor.elements(std::max(a.begin, b.begin), std::min(a.end, b.end)),
                      ", which block ", second.block, " ", verb, " at ", line_of(second.site),
                      ", with no SyncAll between"));
  }
  set_reporting_block(second.block);
  note_again(topic);
  set_reporting_block(-1);
}

// Two scalar writes are left to the cache's check, which knows their values.
bool conflict(const Span& a, const Span& b) {
  return a.block != b.block && (a.touch != b.touch || a.touch == Touch::write);
}

void check_sharing(const Region& tensor, std::vector<Span> spans) {
  std::ranges::stable_sort(spans, {}, [](const Span& s) { return std::pair(s.meetings, s.begin); });
  std::vector<Span> open;  // For each block and kind of touch, the span that reaches furthest.
  for (const Span& span : spans) {
    std::erase_if(open, [&](const Span& old) {
      return old.meetings != span.meetings || old.end <= span.begin;
    });
    Span* own = nullptr;
    for (Span& old : open) {
      if (conflict(old, span)) report_sharing(tensor, old, span);
      if (old.block == span.block && old.touch == span.touch) own = &old;
    }
    if (own == nullptr) open.push_back(span);
    if (own != nullptr && span.end > own->end) *own = span;
  }
}

// The write that ends nearest to a place, which is most often the one that fell short.
const Span* write_nearest(const Region& tensor, int64_t place) {
  const Span* nearest = nullptr;
  for (const Span& span : traffic[tensor.start]) {
    if (span.touch == Touch::read) continue;
    if (nearest == nullptr || std::abs(span.end - place) < std::abs(nearest->end - place)) {
      nearest = &span;
    }
  }
  return nearest;
}

}  // namespace

void check_bounds(const Region& tensor, int64_t begin, int64_t end, const char* call,
                  bool is_write) {
  if (begin >= 0 && end <= tensor.bytes) return;
  constexpr int64_t kWidestPadding = 512;
  const bool fits_padding = begin >= 0 && end <= round_up(tensor.bytes, settings.allowance_bytes);
  const bool fits_widest = begin >= 0 && end <= round_up(tensor.bytes, kWidestPadding);
  // A read that is rounded up to whole blocks has its last block wherever its start puts it.
  const bool ends_its_block = !is_write && fits_widest && (end - begin) % kBlockBytes == 0 &&
                              end - tensor.bytes < std::min(kBlockBytes, settings.allowance_bytes);
  const bool is_allowed = fits_padding || ends_its_block;
  const Topic topic{.rule = "outside a tensor",
                    .site = here(),
                    .detail = reinterpret_cast<intptr_t>(tensor.start),
                    .kind = is_allowed ? Kind::advice : Kind::out_of_range};
  if (note_again(topic)) return;
  const char* excuse = "";
  if (fits_padding) {
    excuse = "; the rest is within its padding";
  } else if (ends_its_block) {
    excuse = "; the rest only fills the copy's last 32 bytes";
  } else if (fits_widest) {
    excuse = "; this is safe only if tensors are padded, as --padding 512 has them";
  }
  note_first(topic, concat(line_of(topic.site), ": ", call, is_write ? " writes " : " reads ",
                           tensor.elements(begin, end), ", but ", tensor.name, " has ",
                           8 * tensor.bytes / tensor.element_bits,
                           tensor.role == Role::input || tensor.role == Role::output ? " elements"
                                                                                     : " bytes",
                           excuse));
}

void record_traffic(Region& tensor, int64_t begin, int64_t end, Touch touch, Site site) {
  begin = std::max<int64_t>(begin, 0);
  end = std::min(end, tensor.bytes);
  if (begin >= end) return;
  if (touch != Touch::read) {
    if (tensor.role == Role::input && !tensor.is_changed) {
      note(Kind::advice, site, "the kernel writes to its input ", tensor.elements(begin, end));
    }
    tensor.is_changed = true;
    tensor.is_combined |= touch == Touch::atomic;
    if (!tensor.written.empty()) std::memset(&tensor.written[begin], 1, end - begin);
  }

  // A loop's accesses are joined, even if it makes a few others between them.
  constexpr size_t kLookBack = 4;
  std::vector<Span>& spans = traffic[tensor.start];
  for (size_t i = spans.size(); i > 0 && i + kLookBack > spans.size(); --i) {
    Span& last = spans[i - 1];
    if (last.site == site && last.touch == touch && last.block == running->index &&
        last.meetings == running->meetings && last.begin <= end && begin <= last.end) {
      last.begin = std::min(last.begin, begin);
      last.end = std::max(last.end, end);
      return;
    }
  }
  spans.push_back({running->meetings, begin, end, running->index, touch, site});
}

void record_empty_copy(const void* address, Site site) {
  empty_copies[region_near(address)] = {site, running->index};
}

void check_between_blocks() {
  for (const auto& [start, spans] : traffic) {
    if (region_near(start)->is_changed) check_sharing(*region_near(start), spans);
  }
}

void check_coverage(const Region& output, Kind kind) {
  constexpr int kMaxNamed = 3;
  const std::vector<uint8_t>& written = output.written;
  std::string named;
  int64_t ranges = 0;
  int64_t bytes = 0;
  const auto first = std::ranges::find(written, 0);
  for (auto begin = first; begin != written.end(); ++ranges) {
    const auto end = std::find(begin, written.end(), 1);
    if (ranges < kMaxNamed) {
      named += (ranges > 0 ? ", " : "") +
               output.elements(begin - written.begin(), end - written.begin());
    }
    bytes += end - begin;
    begin = std::find(end, written.end(), 0);
  }
  if (ranges == 0) return;
  if (ranges > kMaxNamed) named += concat(" and ", ranges - kMaxNamed, " more ranges");

  std::string message =
      concat("no block writes ", named, ": ", divide_up(8 * bytes, output.element_bits), " of its ",
             8 * output.bytes / output.element_bits, " elements");
  if (const Span* near = write_nearest(output, first - written.begin())) {
    message = concat(line_of(near->site), ": ", message, "; the nearest write is this line's, to ",
                     output.elements(near->begin, near->end));
    set_reporting_block(near->block);
  } else if (const auto copy = empty_copies.find(&output); copy != empty_copies.end()) {
    message = concat(line_of(copy->second.first), ": ", message,
                     "; this line's DataCopy is of under 32 bytes, so it moves none");
    set_reporting_block(copy->second.second);
  } else {
    message = concat(kEntryLine, ": ", message);
  }
  note_first({.rule = "gap", .detail = reinterpret_cast<intptr_t>(output.start), .kind = kind},
             message);
  set_reporting_block(-1);
}

Json written_ranges(const Region& output) {
  constexpr size_t kMaxRanges = 20'000;  // As many as a page draws.
  std::vector<Span> joined;
  for (const Span& span : traffic[output.start]) {
    if (span.touch == Touch::read) continue;
    Span* last = joined.empty() ? nullptr : &joined.back();
    if (last != nullptr && last->block == span.block && last->site == span.site &&
        last->end == span.begin) {
      last->end = span.end;
    } else if (joined.size() < kMaxRanges) {
      joined.push_back(span);
    }
  }
  Json ranges = Json::array();
  for (const Span& span : joined) {
    ranges.append(Json::object({{"block", span.block},
                                {"begin", 8 * span.begin / output.element_bits},
                                {"end", divide_up(8 * span.end, output.element_bits)},
                                {"line", line_of(span.site)}}));
  }
  return ranges;
}

}  // namespace tilery::cann
