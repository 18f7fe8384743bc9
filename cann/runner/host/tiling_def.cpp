#include "tilery_cann/host/tiling_def.hpp"

#include <iomanip>

#include "host/registry.hpp"
#include "report.hpp"

namespace tilery::cann {
namespace {

Json classes = Json::array();
Json last_saved;

// NOLINTNEXTLINE(misc-no-recursion): structs nest.
Json layout_of(const optiling::TilingDef& object) {
  Json members = Json::array();
  for (const auto& member : object.members_) {
    const Json nested = member.kind == 's' ? layout_of(object.nested(member)) : Json();
    members.append(Json::object({{"name", member.name},
                                 {"kind", std::string(1, member.kind)},
                                 {"size", member.size},
                                 {"count", member.count},
                                 {"offset", member.offset},
                                 {"nested", nested}}));
  }
  return Json::object(
      {{"name", object.class_name_}, {"size", object.padded_size()}, {"members", members}});
}

}  // namespace

bool add_tiling_class(const char* op, const optiling::TilingDef& example) {
  classes.append(Json::object({{"op", op}, {"layout", layout_of(example)}}));
  return true;
}

Json registered_tiling_classes() { return classes; }

Json saved_tiling_class() { return last_saved; }

}  // namespace tilery::cann

namespace optiling {

using namespace tilery::cann;

TilingDef::TilingDef(const char* name) : class_name_(name) {}
TilingDef::TilingDef(const TilingDef& other) = default;
TilingDef& TilingDef::operator=(const TilingDef& other) = default;
TilingDef::~TilingDef() = default;

bool TilingDef::add(const char* name, char kind, size_t size, size_t count, const void* home) {
  const size_t align = kind == 's' ? 8 : size;
  const size_t offset = (end_ + align - 1) / align * align;
  const ptrdiff_t distance = static_cast<const char*>(home) - reinterpret_cast<const char*>(this);
  members_.push_back({name, kind, size, count, distance, offset});
  end_ = offset + size * std::max<size_t>(count, 1);
  return true;
}

const TilingDef& TilingDef::nested(const Member& member) const {
  return *reinterpret_cast<const TilingDef*>(reinterpret_cast<const char*>(this) + member.home);
}

// NOLINTNEXTLINE(misc-no-recursion): structs nest.
void TilingDef::write(char* bytes) const {
  for (const Member& member : members_) {
    if (member.kind == 's') {
      nested(member).write(bytes + member.offset);
    } else {
      std::memcpy(bytes + member.offset, reinterpret_cast<const char*>(this) + member.home,
                  member.size * std::max<size_t>(member.count, 1));
    }
  }
}

void TilingDef::SaveToBuffer(void* buffer, size_t room) const {
  if (room < padded_size()) {
    note(Kind::overflow, here(), "SaveToBuffer has room for ", room, " bytes, but ", class_name_,
         " takes ", padded_size());
    return;
  }
  std::memset(buffer, 0, padded_size());
  write(static_cast<char*>(buffer));
  last_saved = layout_of(*this);
}

size_t TilingDef::GetDataSize() const {
  if (buffer_ != nullptr) SaveToBuffer(buffer_, padded_size());
  return padded_size();
}

void TilingDef::note_narrowed(const char* name, long double given, long double kept) {
  note(Kind::advice, here(), "the tiling field ", name, " cannot hold ", std::setprecision(20),
       given, ", and silently becomes ", kept);
}

}  // namespace optiling
