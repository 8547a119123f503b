// What tests can do that no real driver offers.

#include "driver.h"

API cuDoubleHoldStream(Stream *handle) {
    return enter([&] {
        Stream &stream = own_stream(handle);
        submit(stream, {{}, [&stream, hold = stream.holds++] { return stream.releases > hold; }});
    });
}

API cuDoubleReleaseStream(Stream *handle) try {
    std::lock_guard lock(driver.mutex);
    Stream &stream = any_stream(handle);
    require(stream.releases < stream.holds, ILLEGAL_STATE);
    stream.releases++;
    driver.submitted.notify_one();
    return SUCCESS;
} catch (Result error) {
    return error;
}

API cuDoubleRaiseError(Result error) {
    return enter([&] {
        current().error = error;
        driver.progressed.notify_all();
    });
}

extern "C" uint64_t cuDoubleCount(const char *name) {
    const std::set<std::string> names = {
        "to_host", "to_device", "from_peer", "to_peer", "allocated", "peak", "launches",
    };
    if (!names.count(name)) misuse("there is no count named '%s'", name);
    std::lock_guard lock(driver.mutex);
    return driver.counts[name];
}
