// What the parts of the double share. One mutex guards all of it.
#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <random>
#include <set>
#include <string>
#include <vector>

#define API extern "C" Result

#define RESULTS(X) \
    X(INVALID_VALUE, 1) \
    X(OUT_OF_MEMORY, 2) \
    X(NOT_INITIALIZED, 3) \
    X(NO_DEVICE, 100) \
    X(INVALID_DEVICE, 101) \
    X(INVALID_IMAGE, 200) \
    X(INVALID_CONTEXT, 201) \
    X(ECC_UNCORRECTABLE, 214) \
    X(PEER_ACCESS_UNSUPPORTED, 217) \
    X(UNSUPPORTED_PTX_VERSION, 222) \
    X(INVALID_HANDLE, 400) \
    X(ILLEGAL_STATE, 401) \
    X(NOT_FOUND, 500) \
    X(NOT_READY, 600) \
    X(ILLEGAL_ADDRESS, 700) \
    X(PEER_ACCESS_ALREADY_ENABLED, 704) \
    X(CONTEXT_IS_DESTROYED, 709) \
    X(HOST_MEMORY_ALREADY_REGISTERED, 712) \
    X(HOST_MEMORY_NOT_REGISTERED, 713) \
    X(LAUNCH_FAILED, 719) \
    X(NOT_SUPPORTED, 801) \
    X(STREAM_CAPTURE_UNSUPPORTED, 900) \
    X(STREAM_CAPTURE_IMPLICIT, 906)

#define ENUMERATOR(name, code) name = code,
enum Result : int { SUCCESS = 0, RESULTS(ENUMERATOR) };

using Address = uint64_t;
using Clock = std::chrono::steady_clock;

struct Context;
struct Stream;

// A place in a stream: it is reached once that many entries are done.
struct Point {
    std::shared_ptr<Stream> stream;
    uint64_t entries;
};

struct Entry {
    std::function<void()> run = {};
    std::function<bool()> is_ready = {};
    std::vector<Point> after = {};
    uint64_t ticket = 0;
};

struct Stream : std::enable_shared_from_this<Stream> {
    Context *context;
    bool blocking; // Whether it and the legacy stream wait for each other.
    bool destroyed = false, capturing = false;
    std::deque<Entry> entries;
    uint64_t done = 0, holds = 0, releases = 0;

    Point end() { return {shared_from_this(), done + entries.size()}; }
};

struct Context {
    int ordinal;
    int physical; // Its number before CUDA_VISIBLE_DEVICES.
    unsigned retains = 0, resets = 0;
    Result error = SUCCESS;
    uint64_t allocated = 0;
    std::set<Context *> peers = {};
    std::shared_ptr<Stream> legacy = {};
    std::vector<std::shared_ptr<Stream>> streams = {};
};

// Memory that a GPU can address.
struct Region {
    enum Kind { DEVICE, IMPORTED, HOST_ALLOCATED, HOST_REGISTERED } kind;
    Context *context;
    uint64_t bytes;
    char *backing;       // Where the bytes are.
    Address address = 0; // What the GPU calls them.
    int file = -1;
    char *host = nullptr; // What the program calls them, if they are the host's.
    uint64_t id = 0, inode = 0;
    unsigned opens = 1;
    bool portable = false, mapped = true, freed = false;

    bool is_host() const { return kind >= HOST_ALLOCATED; }
    bool &freed_by_exporter() const { return *reinterpret_cast<bool *>(backing + bytes); }
};

// Bytes that queued work will touch. With no region, they are pageable.
struct Span {
    std::shared_ptr<Region> region;
    char *data;
    uint64_t bytes;
};

struct Settings {
    uint64_t memory;
    std::string ipc;
    bool peer_access, dma_buf, one_queue;
};

struct Driver {
    std::mutex mutex;
    std::condition_variable_any submitted, progressed;
    int process = 0; // That called cuInit.
    bool locked_out = false;
    Settings settings;
    std::mt19937_64 random;
    std::deque<Context> contexts;
    std::map<Address, std::shared_ptr<Region>> regions, pinned; // By device and by host address.
    std::map<std::string, uint64_t> counts;
};

// Never destroyed, since its thread runs until the process is gone.
inline Driver &driver = *new Driver;

// calls.cpp
Result enter(const std::function<void()> &body);
void require(bool condition, Result otherwise = INVALID_VALUE);
[[noreturn]] void misuse(const char *format, ...) __attribute__((format(printf, 1, 2)));
long setting(const char *name, long otherwise);

// devices.cpp
Context &current();
void require_usable(const Context &context);

// queue.cpp
void start_device_thread();
std::shared_ptr<Stream> new_stream(Context &context, bool blocking);
std::vector<Point> predecessors(Stream &stream);
bool reached(const std::vector<Point> &points);
void submit(Stream &stream, Entry entry);
void await(const Context &context, const std::vector<Point> &points);
std::vector<Point> all_work(Context &context);
void drain(Context &context);

// streams.cpp
Stream &any_stream(Stream *handle);
Stream &own_stream(Stream *handle);

// memory.cpp
char *map_file(int file, uint64_t bytes);
int garbage_file(uint64_t bytes);
Address add(Region region);
void discard(std::shared_ptr<Region> region);
std::shared_ptr<Region> region_at(Address address);
std::shared_ptr<Region> region_starting_at(Address address, Region::Kind kind);
Span device_span(Address address, uint64_t bytes);
Span host_span(const void *address, uint64_t bytes);
void submit_access(Stream &stream, std::vector<Span> reads, std::vector<Span> writes,
                   std::function<void()> run);
