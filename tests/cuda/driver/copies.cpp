// Copies and fills. Each blocks the host as much as "API synchronization behavior" in NVIDIA's
// manual allows, and has done as little by its return.

#include "driver.h"

enum Form { SYNCHRONOUS, ASYNCHRONOUS };

static bool on_host(const Span &span) { return !span.region || span.region->is_host(); }

static void finish(Stream &stream) { await(*stream.context, predecessors(stream)); }

static void copy_span(Stream &stream, Span to, Span from, Form form) {
    if (to.data < from.data + from.bytes && from.data < to.data + to.bytes)
        misuse("a copy of %lu bytes overlaps itself", to.bytes);
    const bool blocks =
        !to.region || (form == SYNCHRONOUS && from.region && (on_host(to) || on_host(from)));
    // A pageable source is staged before the call returns, but may reach the device later.
    std::shared_ptr<std::string> staged;
    if (!from.region) {
        finish(stream);
        staged = std::make_shared<std::string>(from.data, from.bytes);
    }
    submit_access(stream, {from}, {to},
                  [=] { memcpy(to.data, staged ? staged->data() : from.data, to.bytes); });
    if (blocks) finish(stream);
}

static Span span(Address address, size_t bytes) { return device_span(address, bytes); }
static Span span(const void *pointer, size_t bytes) { return host_span(pointer, bytes); }

// An address of either kind.
struct Unified {
    Address address;
};

static Span span(Unified at, size_t bytes) {
    return region_at(at.address) ? span(at.address, bytes) : span((void *)at.address, bytes);
}

template <class To, class From>
static Result copy_call(To to, From from, size_t bytes, Stream *handle, Form form) {
    return enter([&] {
        Stream &stream = own_stream(handle);
        if (bytes) copy_span(stream, span(to, bytes), span(from, bytes), form);
    });
}

API cuMemcpyHtoD_v2(Address to, const void *from, size_t bytes) {
    return copy_call(to, from, bytes, nullptr, SYNCHRONOUS);
}

API cuMemcpyDtoH_v2(void *to, Address from, size_t bytes) {
    return copy_call(to, from, bytes, nullptr, SYNCHRONOUS);
}

API cuMemcpyDtoD_v2(Address to, Address from, size_t bytes) {
    return copy_call(to, from, bytes, nullptr, SYNCHRONOUS);
}

API cuMemcpy(Address to, Address from, size_t bytes) {
    return copy_call(Unified{to}, Unified{from}, bytes, nullptr, SYNCHRONOUS);
}

API cuMemcpyHtoDAsync_v2(Address to, const void *from, size_t bytes, Stream *stream) {
    return copy_call(to, from, bytes, stream, ASYNCHRONOUS);
}

API cuMemcpyDtoHAsync_v2(void *to, Address from, size_t bytes, Stream *stream) {
    return copy_call(to, from, bytes, stream, ASYNCHRONOUS);
}

API cuMemcpyDtoDAsync_v2(Address to, Address from, size_t bytes, Stream *stream) {
    return copy_call(to, from, bytes, stream, ASYNCHRONOUS);
}

API cuMemcpyAsync(Address to, Address from, size_t bytes, Stream *stream) {
    return copy_call(Unified{to}, Unified{from}, bytes, stream, ASYNCHRONOUS);
}

API cuMemcpyPeerAsync(Address to, Context *to_context, Address from, Context *from_context,
                      size_t bytes, Stream *handle) {
    return enter([&] {
        Stream &stream = own_stream(handle);
        if (!bytes) return;
        const Span target = span(to, bytes), source = span(from, bytes);
        require(target.region->context == to_context && source.region->context == from_context);
        copy_span(stream, target, source, ASYNCHRONOUS);
    });
}

static Result fill(Address to, unsigned char byte, size_t bytes, Stream *handle, Form form) {
    return enter([&] {
        Stream &stream = own_stream(handle);
        if (!bytes) return;
        const Span target = span(to, bytes);
        submit_access(stream, {}, {target}, [=] { memset(target.data, byte, bytes); });
        if (form == SYNCHRONOUS && on_host(target)) finish(stream);
    });
}

API cuMemsetD8_v2(Address to, unsigned char byte, size_t bytes) {
    return fill(to, byte, bytes, nullptr, SYNCHRONOUS);
}

API cuMemsetD8Async(Address to, unsigned char byte, size_t bytes, Stream *stream) {
    return fill(to, byte, bytes, stream, ASYNCHRONOUS);
}
