// Device memory and page-locked memory.
//
// A device address lies in a reservation that nobody can touch and that is never used again. The
// bytes are in a file, mapped elsewhere, and followed by a flag for the file's importers.

#include <sys/mman.h>
#include <unistd.h>

#include "driver.h"

using Regions = std::map<Address, std::shared_ptr<Region>>;

static char *checked(void *mapping) {
    if (mapping == MAP_FAILED) misuse("cannot map memory: %m");
    return static_cast<char *>(mapping);
}

char *map_file(int file, uint64_t bytes) {
    char *backing = checked(mmap(nullptr, bytes + 1, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0));
    madvise(backing, bytes + 1, MADV_DONTFORK);
    return backing;
}

int garbage_file(uint64_t bytes) {
    // Of an odd length, so that no two pages are alike.
    uint64_t garbage[4099];
    for (uint64_t &word : garbage) word = driver.random();
    const int file = memfd_create("cuda-double", MFD_CLOEXEC);
    if (file < 0 || ftruncate(file, bytes + 1)) misuse("cannot make device memory: %m");
    for (uint64_t at = 0; at < bytes; at += sizeof garbage)
        if (pwrite(file, garbage, std::min(sizeof garbage, bytes - at), at) < 0)
            misuse("cannot fill device memory: %m");
    return file;
}

Address add(Region region) {
    static uint64_t ids;
    const uint64_t page = getpagesize();
    region.id = ++ids;
    if (region.kind == Region::HOST_ALLOCATED) {
        region.address = Address(region.backing);
    } else {
        const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
        char *reserved = checked(mmap(nullptr, region.bytes + 2 * page, PROT_NONE, flags, -1, 0));
        region.address = Address(reserved) + Address(region.backing) % page;
    }
    // The mapping lasts while work that was running at a context's error still needs it.
    const std::shared_ptr<Region> shared(new Region(region), [](Region *region) {
        const uint64_t offset = Address(region->backing) % getpagesize();
        if (region->kind != Region::HOST_REGISTERED) munmap(region->backing, region->bytes + 1);
        else if (region->backing != region->host)
            munmap(region->backing - offset, offset + region->bytes);
        delete region;
    });
    driver.regions[region.address] = shared;
    if (region.is_host()) driver.pinned[Address(region.host)] = shared;
    return region.address;
}

void discard(std::shared_ptr<Region> region) {
    region->freed = true;
    driver.regions.erase(region->address);
    if (region->is_host()) driver.pinned.erase(Address(region->host));
    if (region->kind != Region::DEVICE) return;
    region->freed_by_exporter() = true;
    close(region->file);
    region->context->allocated -= region->bytes;
    driver.counts["allocated"] -= region->bytes;
}

// The last region that overlaps these bytes.
static std::shared_ptr<Region> find(const Regions &regions, Address address, uint64_t bytes = 1) {
    auto entry = regions.lower_bound(address + bytes);
    if (entry == regions.begin()) return nullptr;
    --entry;
    return address < entry->first + entry->second->bytes ? entry->second : nullptr;
}

std::shared_ptr<Region> region_at(Address address) { return find(driver.regions, address); }

std::shared_ptr<Region> region_starting_at(Address address, Region::Kind kind) {
    const auto region = region_at(address);
    require(region && region->address == address && region->kind == kind);
    return region;
}

Span device_span(Address address, uint64_t bytes) {
    const auto region = region_at(address);
    if (!region) misuse("%#lx is not a device address, or was freed", address);
    const uint64_t offset = address - region->address;
    if (bytes > region->bytes - offset)
        misuse("%lu bytes at offset %lu overrun an allocation of %lu", bytes, offset,
               region->bytes);
    if (region->is_host() && !region->portable && region->context != &current())
        misuse("%#lx is page-locked for another context only", address);
    return {region, region->backing + offset, bytes};
}

Span host_span(const void *pointer, uint64_t bytes) {
    const Address address = Address(pointer);
    const auto region = find(driver.pinned, address, bytes);
    if (!region && region_at(address)) misuse("%p is a device address, not the host's", pointer);
    if (!region) return {nullptr, (char *)pointer, bytes};
    const uint64_t offset = address - Address(region->host);
    if (offset > region->bytes || bytes > region->bytes - offset)
        misuse("only some of the %lu bytes at %p are page-locked", bytes, pointer);
    if (!region->portable && region->context != &current())
        return {nullptr, (char *)pointer, bytes};
    return {region, region->backing + offset, bytes};
}

static void check_alive(const Span &span) {
    if (!span.region) return;
    if (span.region->freed) misuse("work ran on %#lx after it was freed", span.region->address);
    if (span.region->kind == Region::IMPORTED && span.region->freed_by_exporter())
        misuse("work ran on a peer's memory after the peer freed it");
}

void submit_access(Stream &stream, std::vector<Span> reads, std::vector<Span> writes,
                   std::function<void()> run) {
    const auto count = [context = stream.context](const Span &span, auto host, auto peer) {
        if (!span.region || span.region->is_host()) driver.counts[host] += span.bytes;
        else if (span.region->kind == Region::IMPORTED || span.region->context != context)
            driver.counts[peer] += span.bytes;
    };
    const auto access = [=] {
        {
            std::lock_guard lock(driver.mutex);
            for (const Span &span : reads) check_alive(span), count(span, "to_device", "from_peer");
            for (const Span &span : writes) check_alive(span);
            // What reads nothing only fills memory or marks a word.
            if (!reads.empty())
                for (const Span &span : writes) count(span, "to_host", "to_peer");
        }
        run();
    };
    submit(stream, {access});
}

API cuMemAlloc_v2(Address *address, size_t bytes) {
    return enter([&] {
        Context &context = current();
        require(bytes > 0);
        require(bytes <= driver.settings.memory - context.allocated, OUT_OF_MEMORY);
        const int file = garbage_file(bytes);
        *address = add({Region::DEVICE, &context, bytes, map_file(file, bytes), 0, file});
        context.allocated += bytes;
        driver.counts["allocated"] += bytes;
        driver.counts["peak"] = std::max(driver.counts["peak"], driver.counts["allocated"]);
    });
}

API cuMemFree_v2(Address address) {
    return enter([&] {
        current();
        if (!address) return;
        const auto region = region_starting_at(address, Region::DEVICE);
        drain(*region->context);
        discard(region);
    });
}

API cuMemGetInfo_v2(size_t *free, size_t *total) {
    return enter([&] { *total = driver.settings.memory, *free = *total - current().allocated; });
}

constexpr unsigned PORTABLE = 1, DEVICE_MAP = 2, WRITE_COMBINED = 4;

API cuMemHostAlloc(char **pointer, size_t bytes, unsigned flags) {
    return enter([&] {
        Region region = {Region::HOST_ALLOCATED, &current(), bytes, nullptr};
        require(bytes > 0 && flags <= (PORTABLE | DEVICE_MAP | WRITE_COMBINED));
        const int file = garbage_file(bytes);
        *pointer = region.host = region.backing = map_file(file, bytes);
        close(file);
        // With unified addressing, whatever the flags say.
        region.portable = true;
        add(region);
    });
}

API cuMemAllocHost_v2(char **pointer, size_t bytes) { return cuMemHostAlloc(pointer, bytes, 0); }

API cuMemFreeHost(void *pointer) {
    return enter([&] {
        const auto region = region_starting_at(Address(pointer), Region::HOST_ALLOCATED);
        drain(current());
        discard(region);
    });
}

// A GPU keeps the pages that were registered, whatever the program later maps at their address.
// Only shared pages can be mapped twice, so private ones are reached through that address.
static char *pin(char *pointer, size_t bytes) {
    const size_t offset = Address(pointer) % getpagesize();
    void *const twin = mremap(pointer - offset, 0, offset + bytes, MREMAP_MAYMOVE);
    return twin == MAP_FAILED ? pointer : static_cast<char *>(twin) + offset;
}

API cuMemHostRegister_v2(char *pointer, size_t bytes, unsigned flags) {
    return enter([&] {
        Region region = {Region::HOST_REGISTERED, &current(), bytes, nullptr};
        require(pointer && bytes > 0 && flags <= (PORTABLE | DEVICE_MAP));
        require(!find(driver.pinned, Address(pointer), bytes), HOST_MEMORY_ALREADY_REGISTERED);
        require(!region_at(Address(pointer)));
        region.host = pointer;
        region.backing = pin(pointer, bytes);
        region.portable = flags & PORTABLE;
        region.mapped = flags & DEVICE_MAP;
        add(region);
    });
}

API cuMemHostUnregister(char *pointer) {
    return enter([&] {
        Context &context = current();
        const auto region = find(driver.pinned, Address(pointer));
        require(region && region->kind == Region::HOST_REGISTERED, HOST_MEMORY_NOT_REGISTERED);
        require(region->host == pointer);
        drain(context);
        discard(region);
    });
}

API cuMemHostGetDevicePointer_v2(Address *address, char *pointer, unsigned flags) {
    return enter([&] {
        current();
        const auto region = host_span(pointer, 1).region;
        require(region && region->mapped && flags == 0);
        *address = region->address + (pointer - region->host);
    });
}

API cuMemGetAddressRange_v2(Address *start, size_t *bytes, Address address) {
    return enter([&] {
        current();
        const auto region = region_at(address);
        require(bool(region), NOT_FOUND);
        if (start) *start = region->address;
        if (bytes) *bytes = region->bytes;
    });
}

static void describe(int attribute, void *value, Address address) {
    constexpr int HOST = 1, DEVICE = 2, NO_ORDINAL = -2;
    const auto pinned = find(driver.pinned, address);
    const auto region = pinned ? pinned : region_at(address);
    const Address start = pinned ? Address(pinned->host) : region ? region->address : 0;
    const auto set = [&](auto answer) { memcpy(value, &answer, sizeof answer); };
    switch (attribute) {
    case 1: return set(region ? region->context : nullptr);              // CONTEXT
    case 2: return set(!region ? 0 : region->is_host() ? HOST : DEVICE); // MEMORY_TYPE
    case 3: return set(region ? region->address + address - start : 0);  // DEVICE_POINTER
    case 7: return set(region ? region->id : 0);                         // BUFFER_ID
    case 8: return set(0);                                               // IS_MANAGED
    case 9: return set(region ? region->context->ordinal : NO_ORDINAL);  // DEVICE_ORDINAL
    case 11: return set(start);                                          // RANGE_START_ADDR
    case 12: return set(region ? region->bytes : 0);                     // RANGE_SIZE
    default: misuse("pointer attribute %d is not modelled", attribute);
    }
}

API cuPointerGetAttributes(unsigned count, const int *attributes, void **values, Address address) {
    return enter([&] {
        for (unsigned i = 0; i < count; i++) describe(attributes[i], values[i], address);
    });
}

API cuPointerGetAttribute(void *value, int attribute, Address address) {
    return enter([&] {
        require(region_at(address) || find(driver.pinned, address));
        describe(attribute, value, address);
    });
}
