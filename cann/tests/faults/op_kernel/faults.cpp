// See ../op_host/faults.cpp.
#include "kernel_operator.h"

using namespace AscendC;

namespace {

class Faulty {
 public:
  Faulty(GM_ADDR x, GM_ADDR y, GM_ADDR workspace, const char* fault, int64_t per_tile)
      : fault_(fault), count_(per_tile) {
    x_.SetGlobalBuffer(reinterpret_cast<float*>(x));
    y_.SetGlobalBuffer(reinterpret_cast<float*>(y));
    shared_.SetGlobalBuffer(reinterpret_cast<float*>(GetUserWorkspace(workspace)));
    pipe_.InitBuffer(loaded_, 2, count_ * sizeof(float));
    pipe_.InitBuffer(added_, 2, count_ * sizeof(float));
    pipe_.InitBuffer(spare_, is("ub_exhausted") ? 200'000 : 256);  // [ub_exhausted]
  }

  void run(int64_t tiles) {
    for (int64_t tile = 0; tile < tiles; ++tile) {
      const int64_t at = (GetBlockIdx() * tiles + tile) * count_;
      load(at);
      add();
      store(at, tile == tiles - 1);
    }
    PipeBarrier<PIPE_ALL>();
    misuse_memory();
    misuse_order();
    crash();
  }

 private:
  bool is(const char* name) const { return __builtin_strcmp(fault_, name) == 0; }

  void load(int64_t at) {
    const LocalTensor<float> in = loaded_.AllocTensor<float>();              // [never_freed]
    DataCopy(in, x_[is("read_past") ? at + count_ : at], count_);            // [read_past]
    if (is("unqueued_read")) Abs(spare_.Get<float>(), in, 8);                // [unqueued_read]
    if (is("scalar_read")) spare_.Get<float>().SetValue(0, in.GetValue(0));  // [scalar_read]
    if (!is("never_queued")) loaded_.EnQue(in);
  }

  void add() {
    const LocalTensor<float> in = loaded_.DeQue<float>();  // [never_queued]
    const LocalTensor<float> out = added_.AllocTensor<float>();
    Adds(out, in, is("wrong_sum") && GetBlockIdx() == 2 ? 1.01F : 1.0F, count_);
    if (is("misaligned")) Abs(spare_.Get<float>(), in[1], 4);  // [misaligned]
    if (!is("never_freed")) loaded_.FreeTensor(in);
    if (is("freed_twice")) loaded_.FreeTensor(in);  // [freed_twice]
    added_.EnQue(out);
  }

  void store(int64_t at, bool is_last) {
    const LocalTensor<float> out = added_.DeQue<float>();
    if (is("freed_early")) added_.FreeTensor(out);
    const bool is_short = is("short_tail") && is_last && GetBlockIdx() == 1;
    const uint32_t count = is_short ? count_ - 8 : count_;
    if (!is("no_store")) DataCopy(y_[at], out, count);  // [short_tail] [wrong_sum] [freed_early]
    if (is("two_writers") && at == 0) DataCopy(y_[4 * count_], out, 8);  // [two_writers]
    if (is("write_past") && at == 0) DataCopy(y_[16 * count_], out, 8);  // [write_past]
    if (!is("freed_early")) added_.FreeTensor(out);
  }

  void misuse_memory() {
    const LocalTensor<float> spare = spare_.Get<float>();
    if (is("outside_ub")) Duplicate(spare, 0, 60'000);              // [outside_ub]
    if (is("past_buffer")) Duplicate(spare, 0, 72);                 // [past_buffer]
    if (is("raw_pointer")) spare.SetValue(0, x_.GetPhyAddr()[-1]);  // [raw_pointer]
    if (is("small_workspace")) DataCopy(spare, shared_[64], 8);     // [small_workspace]
    if (is("shared_line")) shared_.SetValue(GetBlockIdx(), 1);      // [shared_line]
    if (is("own_line")) shared_.SetValue(16 * GetBlockIdx(), 1);
  }

  void misuse_order() {
    if (is("lone_wait")) WaitFlag<HardEvent::MTE2_V>(EVENT_ID5);  // [lone_wait]
    if (is("lone_meeting") && GetBlockIdx() > 0) SyncAll();       // [lone_meeting]
    if (!is("unmet_read") && !is("met_read")) return;
    const LocalTensor<float> spare = spare_.Get<float>();
    DataCopy(shared_[8 * GetBlockIdx()], spare, 8);
    if (is("met_read")) SyncAll();
    DataCopy(spare[32], shared_[8 * ((GetBlockIdx() + 1) % 4)], 8);  // [unmet_read]
  }

  void crash() {
    if (GetBlockIdx() != 3) return;
    if (is("null_tensor")) y_.SetValue(0, GlobalTensor<float>().GetValue(0));  // [null_tensor]
    if (is("trap")) __builtin_trap();                                          // [trap]
    for (volatile bool spins = is("hang"); spins;) spins = true;               // [hang]
  }

  const char* fault_;
  uint32_t count_;
  GlobalTensor<float> x_;
  GlobalTensor<float> y_;
  GlobalTensor<float> shared_;
  TPipe pipe_;
  TQue<TPosition::VECIN, 2> loaded_;
  TQue<TPosition::VECOUT, 2> added_;
  TBuf<> spare_;
};

}  // namespace

extern "C" __global__ __aicore__ void faults(GM_ADDR x, GM_ADDR y,  // [no_store]
                                             GM_ADDR workspace, GM_ADDR tiling_data) {
  GET_TILING_DATA(tiling, tiling_data);
  if (TILING_KEY_IS(1)) {  // [wrong_key]
    const auto* fault = reinterpret_cast<const char*>(tiling.fault);
    Faulty(x, y, workspace, fault, tiling.cut.per_tile).run(tiling.cut.tiles);
  }
}
