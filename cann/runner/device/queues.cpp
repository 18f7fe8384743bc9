// Queues: whose turn it is with each copy, and the order that this gives.
#include "device/events.hpp"
#include "device/ub.hpp"

namespace tilery::cann {
namespace {

using AscendC::TPosition;
using State = Queue::State;

Queue& queue_of(int32_t number) {
  if (number < 0 || number >= std::ssize(running->queues)) {
    stop(Kind::invalid, "this queue is used before InitBuffer has given it memory");
  }
  return running->queues[number];
}

// Null, after a note, if it is none of the queue's.
Queue::Copy* copy_of(Queue& queue, const char* call, const void* start) {
  // Copies of no bytes share an address, so one that is in use comes first.
  Queue::Copy* found = nullptr;
  for (Queue::Copy& copy : queue.copies) {
    if (copy.start == start && (found == nullptr || copy.state == State::held)) found = &copy;
  }
  if (found == nullptr) {
    note(Kind::invalid, here(), "the tensor given to ", call, " is not from the queue ",
         buffer_made_at(queue.site));
  }
  return found;
}

// Sets the flag from a route's producer to its consumer or, if `back`, the other way.
void signal(Queue::Copy& copy, Route route, bool back) {
  const auto add = [&](pipe_t producer, pipe_t consumer) {
    copy.handovers.push_back(back ? hand_over(consumer, producer) : hand_over(producer, consumer));
  };
  if (route.from == TPosition::GM) {
    add(PIPE_MTE2, PIPE_V);
  } else if (route.to == TPosition::GM) {
    add(PIPE_V, PIPE_MTE3);
  } else if (route.from != route.to) {
    add(PIPE_MTE2, PIPE_MTE3);
  } else {
    // Which units such a queue orders is unconfirmed, so no error may rest on it.
    for (const pipe_t from : {PIPE_V, PIPE_MTE2, PIPE_MTE3}) {
      for (const pipe_t to : {PIPE_V, PIPE_MTE2, PIPE_MTE3}) running->clocks.order(from, to);
    }
  }
}

void wait_for(Queue::Copy& copy) {
  for (const Handover& handover : copy.handovers) take_over(handover);
  copy.handovers.clear();
}

void set_state(Queue::Copy& copy, State state) {
  copy.state = state;
  const auto buffer = buffer_at(copy.start);
  if (buffer != running->buffers.end()) buffer->second.is_freed = state == State::free;
}

}  // namespace

int32_t make_queue(void* pipe, Route route, int32_t depth, int32_t copies, int64_t bytes) {
  const TPosition position = route.from == TPosition::GM ? route.to : route.from;
  uint8_t* start = allocate_ub(pipe, position, copies, bytes);
  Queue& queue = running->queues.emplace_back(Queue{route, depth, here()});
  for (int i = 0; i < copies; ++i)
    queue.copies.push_back({start + i * round_up(bytes, kBlockBytes)});
  return running->pipes[pipe].queues.emplace_back(running->queues.size() - 1);
}

uint8_t* queue_allocate(int32_t number) {
  Queue& queue = queue_of(number);
  for (size_t tried = 0; tried < queue.copies.size(); ++tried) {
    Queue::Copy& copy = queue.copies[queue.next++ % queue.copies.size()];
    if (copy.state != State::free) continue;
    wait_for(copy);
    set_state(copy, State::held);
    return copy.start;
  }
  stop(Kind::invalid, "AllocTensor finds no free copy in the queue ", buffer_made_at(queue.site),
       ", which has ", queue.copies.size(), "; a FreeTensor is missing");
}

void queue_push(int32_t number, Route route, const void* start) {
  Queue& queue = queue_of(number);
  Queue::Copy* copy = copy_of(queue, "EnQue", start);
  if (copy == nullptr) abandon_block();
  if (queue.depth > 0 && std::ssize(queue.line) >= queue.depth) {
    note(Kind::invalid, here(), "EnQue makes ", queue.line.size() + 1, " copies in the queue ",
         buffer_made_at(queue.site), ", but its depth is ", queue.depth);
  }
  signal(*copy, route, false);
  set_state(*copy, State::queued);
  queue.line.push_back(copy - queue.copies.data());
}

uint8_t* queue_pop(int32_t number) {
  Queue& queue = queue_of(number);
  if (queue.line.empty()) {
    stop(Kind::invalid, "DeQue finds the queue ", buffer_made_at(queue.site),
         " empty; an EnQue is missing");
  }
  Queue::Copy& copy = queue.copies[queue.line.front()];
  queue.line.pop_front();
  wait_for(copy);
  set_state(copy, State::held);
  return copy.start;
}

void queue_free(int32_t number, const void* start) {
  Queue& queue = queue_of(number);
  Queue::Copy* copy = copy_of(queue, "FreeTensor", start);
  if (copy == nullptr) return;
  if (copy->state == State::free) {
    note(Kind::invalid, here(), "FreeTensor frees a copy of the queue ", buffer_made_at(queue.site),
         " that is already free");
    return;
  }
  signal(*copy, queue.route, true);
  set_state(*copy, State::free);
}

void queue_release_events(int32_t number) {
  if (number < 0) return;
  for (Queue::Copy& copy : queue_of(number).copies) {
    if (copy.state == State::free) wait_for(copy);
  }
}

int32_t queue_length(int32_t number) { return number < 0 ? 0 : queue_of(number).line.size(); }

int32_t queue_free_copies(int32_t number) {
  return std::ranges::count(queue_of(number).copies, State::free, &Queue::Copy::state);
}

}  // namespace tilery::cann
