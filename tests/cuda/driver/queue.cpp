// The thread that stands for the GPUs, and the order in which it may run their work.
//
// It starts late, picks a stream at random and runs it as far as it can go. So work that lacks a
// dependency often overtakes what it should have waited for.

#include <algorithm>
#include <cfenv>
#include <csignal>
#include <thread>

#include "driver.h"

using std::chrono::microseconds;

constexpr size_t ENTRIES_MAX = 1024;
constexpr microseconds DELAY_MAX{400}, POLL_MIN{30}, POLL_MAX{4000};

std::shared_ptr<Stream> new_stream(Context &context, bool blocking) {
    auto &streams = context.streams;
    const auto is_over = [](auto &stream) { return stream->destroyed && stream->entries.empty(); };
    streams.erase(std::remove_if(streams.begin(), streams.end(), is_over), streams.end());
    const auto stream = streams.emplace_back(std::make_shared<Stream>());
    stream->context = &context;
    stream->blocking = blocking;
    return stream;
}

bool reached(const std::vector<Point> &points) {
    for (const Point &point : points)
        if (point.stream->done < point.entries) return false;
    return true;
}

// What new work on a stream would come after.
std::vector<Point> predecessors(Stream &stream) {
    std::vector<Point> points = {stream.end()};
    Context &context = *stream.context;
    if (stream.blocking) points.push_back(context.legacy->end());
    for (const auto &other : context.streams) {
        if (&stream != context.legacy.get() || !other->blocking) continue;
        require(!other->capturing, STREAM_CAPTURE_IMPLICIT);
        points.push_back(other->end());
    }
    return points;
}

std::vector<Point> all_work(Context &context) {
    std::vector<Point> points;
    for (const auto &stream : context.streams) points.push_back(stream->end());
    return points;
}

static bool is_full(const Stream &stream) {
    size_t entries = 0;
    for (const auto &other : stream.context->streams)
        if (driver.settings.one_queue || other.get() == &stream) entries += other->entries.size();
    return entries >= ENTRIES_MAX;
}

void submit(Stream &stream, Entry entry) {
    static uint64_t tickets;
    if (stream.capturing) return;
    driver.progressed.wait(driver.mutex, [&] { return stream.context->error || !is_full(stream); });
    require_usable(*stream.context);
    for (const Point &point : predecessors(stream)) entry.after.push_back(point);
    entry.ticket = tickets++;
    stream.entries.push_back(std::move(entry));
    driver.submitted.notify_one();
}

void await(const Context &context, const std::vector<Point> &points) {
    driver.progressed.wait(driver.mutex, [&] { return context.error || reached(points); });
    require_usable(context);
}

// Waits for all of a context's work, and lets no other call start meanwhile.
void drain(Context &context) {
    driver.locked_out = true;
    driver.progressed.wait(driver.mutex,
                           [&] { return context.error || reached(all_work(context)); });
    driver.locked_out = false;
    driver.progressed.notify_all();
}

static bool can_run(const Stream &stream) {
    if (stream.entries.empty() || stream.context->error) return false;
    const Entry &entry = stream.entries.front();
    if (driver.settings.one_queue)
        for (const auto &other : stream.context->streams)
            if (!other->entries.empty() && other->entries.front().ticket < entry.ticket)
                return false;
    return reached(entry.after) && (!entry.is_ready || entry.is_ready());
}

static microseconds delay() { return microseconds(driver.random() % DELAY_MAX.count()); }

static void run_first(Stream &stream) {
    if (const auto run = stream.entries.front().run) {
        const auto pause = driver.random() % 8 == 0 ? delay() : microseconds(0);
        driver.mutex.unlock();
        std::this_thread::sleep_for(pause);
        run();
        driver.mutex.lock();
    }
    stream.entries.pop_front();
    stream.done++;
    driver.progressed.notify_all();
}

[[noreturn]] static void run_devices() {
    std::fesetenv(FE_DFL_ENV);
    driver.mutex.lock();
    for (auto last_run = Clock::now();;) {
        std::vector<std::shared_ptr<Stream>> ready;
        bool pending = false;
        for (const Context &context : driver.contexts) {
            for (const auto &stream : context.streams) {
                pending |= !stream->entries.empty() && !context.error;
                if (can_run(*stream)) ready.push_back(stream);
            }
        }
        if (!ready.empty()) {
            Stream &stream = *ready[driver.random() % ready.size()];
            do run_first(stream);
            while (can_run(stream));
            last_run = Clock::now();
        } else if (pending) {
            // Nothing tells of a write to a word that a stream waits at.
            const auto idle = std::chrono::duration_cast<microseconds>(Clock::now() - last_run);
            driver.submitted.wait_for(driver.mutex, std::clamp(idle / 4, POLL_MIN, POLL_MAX));
        } else {
            driver.submitted.wait(driver.mutex);
            const auto pause = delay();
            driver.mutex.unlock();
            std::this_thread::sleep_for(pause);
            driver.mutex.lock();
            last_run = Clock::now();
        }
    }
}

void start_device_thread() {
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    std::thread thread(run_devices);
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    pthread_setname_np(thread.native_handle(), "cuda-double");
    thread.detach();
}
