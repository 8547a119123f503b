// Streams, events, and the words that streams write and wait at.

#include "driver.h"

struct Event {
    Context *context;
    bool timed;
    std::vector<Point> recorded = {};
    std::shared_ptr<Clock::time_point> time = {};
};

// No stream or event is ever deleted, so that a stale handle is never valid again.
static auto &stream_handles = *new std::map<Stream *, std::shared_ptr<Stream>>;
static auto &event_handles = *new std::set<Event *>;

Stream &any_stream(Stream *handle) {
    enum : uintptr_t { DEFAULT, LEGACY, PER_THREAD };
    if (uintptr_t(handle) <= LEGACY) return *current().legacy;
    if (uintptr_t(handle) == PER_THREAD) {
        static thread_local std::map<Context *, std::shared_ptr<Stream>> streams;
        auto &stream = streams[&current()];
        if (!stream || stream->destroyed) stream = new_stream(current(), true);
        return *stream;
    }
    if (!stream_handles.count(handle) || handle->destroyed)
        misuse("%p is not a stream, or was destroyed", static_cast<void *>(handle));
    require_usable(*handle->context);
    return *handle;
}

// A stream that this thread may give work to.
Stream &own_stream(Stream *handle) {
    require(any_stream(handle).context == &current(), INVALID_HANDLE);
    return any_stream(handle);
}

static Event &any_event(Event *handle) {
    if (!event_handles.count(handle))
        misuse("%p is not an event, or was destroyed", static_cast<void *>(handle));
    require_usable(*handle->context);
    return *handle;
}

static std::vector<Point> work_so_far(Stream &stream) {
    require(!stream.capturing, STREAM_CAPTURE_UNSUPPORTED);
    return predecessors(stream);
}

API cuStreamCreateWithPriority(Stream **handle, unsigned flags, int) {
    constexpr unsigned NON_BLOCKING = 1;
    return enter([&] {
        require(flags <= NON_BLOCKING);
        const auto stream = new_stream(current(), flags != NON_BLOCKING);
        stream_handles[ *handle = stream.get()] = stream;
    });
}

API cuStreamCreate(Stream **handle, unsigned flags) {
    return cuStreamCreateWithPriority(handle, flags, 0);
}

API cuStreamDestroy_v2(Stream *handle) {
    return enter([&] {
        require(stream_handles.count(handle), INVALID_HANDLE);
        any_stream(handle).destroyed = true;
    });
}

API cuStreamGetCtx(Stream *handle, Context **context) {
    return enter([&] { *context = any_stream(handle).context; });
}

API cuStreamQuery(Stream *handle) {
    return enter([&] { require(reached(work_so_far(any_stream(handle))), NOT_READY); });
}

API cuStreamSynchronize(Stream *handle) {
    return enter([&] { await(*any_stream(handle).context, work_so_far(any_stream(handle))); });
}

API cuStreamWaitEvent(Stream *handle, Event *event, unsigned flags) {
    return enter([&] {
        require(flags == 0);
        submit(own_stream(handle), {{}, {}, any_event(event).recorded});
    });
}

// Captured work is dropped, and makes no graph.
API cuStreamBeginCapture_v2(Stream *handle, int) {
    return enter([&] {
        Stream &stream = own_stream(handle);
        require(&stream != current().legacy.get(), STREAM_CAPTURE_UNSUPPORTED);
        require(!stream.capturing, ILLEGAL_STATE);
        stream.capturing = true;
    });
}

API cuStreamEndCapture(Stream *handle, void **graph) {
    return enter([&] {
        require(own_stream(handle).capturing, ILLEGAL_STATE);
        own_stream(handle).capturing = false;
        *graph = nullptr;
    });
}

API cuStreamIsCapturing(Stream *handle, int *status) {
    return enter([&] {
        predecessors(any_stream(handle));
        *status = any_stream(handle).capturing;
    });
}

static Span word_at(Address address) {
    require(address % 4 == 0 && region_at(address));
    return device_span(address, 4);
}

API cuStreamWaitValue32_v2(Stream *handle, Address address, uint32_t value, unsigned flags) {
    enum : unsigned { GEQ, EQ, AND, NOR, FLUSH = 1 << 30 };
    return enter([&] {
        Stream &stream = own_stream(handle);
        require(!(flags & FLUSH), NOT_SUPPORTED);
        require(flags <= NOR);
        const auto is_ready = [=, word = word_at(address)] {
            if (word.region->freed) misuse("a stream waits at %#lx, which was freed", address);
            const auto now = __atomic_load_n((uint32_t *)word.data, __ATOMIC_ACQUIRE);
            if (flags == GEQ) return int32_t(now - value) >= 0;
            return flags == EQ ? now == value : (flags == AND ? now & value : ~(now | value)) != 0;
        };
        submit(stream, {{}, is_ready});
    });
}

API cuStreamWriteValue32_v2(Stream *handle, Address address, uint32_t value, unsigned flags) {
    return enter([&] {
        Stream &stream = own_stream(handle);
        require(flags <= 1);
        const Span word = word_at(address);
        submit_access(stream, {}, {word},
                      [=] { __atomic_store_n((uint32_t *)word.data, value, __ATOMIC_RELEASE); });
    });
}

API cuEventCreate(Event **handle, unsigned flags) {
    constexpr unsigned BLOCKING_SYNC = 1, DISABLE_TIMING = 2;
    return enter([&] {
        require(flags <= (BLOCKING_SYNC | DISABLE_TIMING));
        event_handles.insert(*handle = new Event{&current(), !(flags & DISABLE_TIMING)});
    });
}

API cuEventDestroy_v2(Event *handle) {
    return enter([&] { event_handles.erase(&any_event(handle)); });
}

API cuEventRecord(Event *handle, Stream *stream_handle) {
    return enter([&] {
        Stream &stream = own_stream(stream_handle);
        require(any_event(handle).context == stream.context, INVALID_HANDLE);
        const auto time = std::make_shared<Clock::time_point>();
        submit(stream, handle->timed ? Entry{[=] { *time = Clock::now(); }} : Entry{});
        handle->recorded = {stream.end()};
        handle->time = time;
    });
}

API cuEventQuery(Event *handle) {
    return enter([&] { require(reached(any_event(handle).recorded), NOT_READY); });
}

API cuEventSynchronize(Event *handle) {
    return enter([&] {
        const Event event = any_event(handle);
        await(*event.context, event.recorded);
    });
}

API cuEventElapsedTime(float *milliseconds, Event *start, Event *end) {
    return enter([&] {
        for (const Event &event : {any_event(start), any_event(end)}) {
            require(event.timed && event.time, INVALID_HANDLE);
            require(reached(event.recorded), NOT_READY);
        }
        *milliseconds = std::chrono::duration<float, std::milli>(*end->time - *start->time).count();
    });
}
