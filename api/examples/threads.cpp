// Four threads form a group, configured in code and with no launcher.
//
//   c++ -std=c++11 api/examples/threads.cpp -Iapi/include target/release/libringfold.a -lpthread -ldl -lm
#include <ringfold.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <string>
#include <thread>
#include <vector>

static void check(ringfold_status status) {
    if (status != RINGFOLD_OK) {
        std::fprintf(stderr, "%s\n", ringfold_last_error());
        std::exit(1);
    }
}

static void work(int rank, int size, const std::string &coordinator) {
    const char *settings[] = {"timeout=1m", nullptr};
    ringfold_options options = {};
    options.struct_size = sizeof options;
    options.rank = rank;
    options.size = size;
    options.coordinator = coordinator.c_str();
    options.secret = "known to these threads";
    options.settings = settings;

    ringfold_group *group;
    check(ringfold_init_with(&options, &group));
    int64_t mine = rank + 1, total;
    check(ringfold_allreduce(group, &mine, &total, 1, RINGFOLD_I64, RINGFOLD_SUM));
    std::printf("rank %d: total %d\n", rank, static_cast<int>(total));
    check(ringfold_finalize(group));
}

int main() {
    const int size = 4;
    const std::string coordinator = "unix:threads-" + std::to_string(getpid());
    std::vector<std::thread> ranks;
    for (int rank = 0; rank < size; rank++) ranks.emplace_back(work, rank, size, coordinator);
    for (std::thread &rank : ranks) rank.join();
}
